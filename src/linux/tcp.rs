//! The TCP connections in the network namespace of a process.

use super::{Host, parse};

const ESTABLISHED: &str = "01";

impl Host {
    /// Counter of the connections that have been made to it, over IPv4 and IPv6.
    pub(crate) fn accepted_connections(&self, pid: i32) -> Option<u64> {
        let text = self.proc_text(format!("{pid}/net/snmp"))?;
        let mut rows =
            text.lines().filter(|row| row.starts_with("Tcp:")).map(str::split_ascii_whitespace);
        let (_, count) =
            rows.next()?.zip(rows.next()?).find(|(name, _)| *name == "PassiveOpens")?;
        parse::number(count)
    }

    /// The far end of each open connection to one of `ports`, as the kernel spells it.
    pub(crate) fn connections_to(&self, pid: i32, ports: &[u16]) -> Vec<String> {
        let far_end = |row: &str| {
            let mut fields = row.split_ascii_whitespace().skip(1);
            let (local, remote, state) = (fields.next()?, fields.next()?, fields.next()?);
            let port = u16::from_str_radix(local.rsplit_once(':')?.1, 16).ok()?;
            (state == ESTABLISHED && ports.contains(&port)).then(|| remote.to_owned())
        };
        let tables = ["tcp", "tcp6"].map(|table| self.proc_text(format!("{pid}/net/{table}")));
        tables.iter().flatten().flat_map(|table| table.lines().filter_map(far_end)).collect()
    }
}

#[cfg(test)]
mod tests {
    use std::net::{TcpListener, TcpStream};

    use super::*;

    #[test]
    fn a_connection_is_seen_before_it_is_accepted_and_until_its_client_closes_it() {
        let (host, pid) = (
            Host { proc: "/proc".into(), hierarchies: Vec::new() },
            std::process::id().cast_signed(),
        );
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        let open = || {
            std::collections::BTreeSet::from_iter(host.connections_to(pid, &[address.port()])).len()
        };
        let before = host.accepted_connections(pid).unwrap();
        assert_eq!(open(), 0);
        let client = TcpStream::connect(address).unwrap();
        assert!(open() == 1 && host.accepted_connections(pid).unwrap() > before);
        drop(client);
        // The end of the stream shows that the close has arrived.
        let (mut server, _) = listener.accept().unwrap();
        assert_eq!(std::io::Read::read(&mut server, &mut [0]).unwrap(), 0);
        assert_eq!(open(), 0);
    }
}
