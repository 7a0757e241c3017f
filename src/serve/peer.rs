//! Which local user is at the other end of a loopback connection, from the kernel's `sock_diag(7)`.
//!
//! `/proc/net/tcp` has the same, and serves on a kernel without `tcp_diag`. It takes longer with every
//! socket of the host, and can skip one while others close.

use std::io::{self, Read};
use std::net::{IpAddr, SocketAddr};

use nix::libc;
use socket2::{Domain, Socket, Type};
use tokio::net::TcpStream;

const TABLE_READS: usize = 3;
const SOCK_DIAG_BY_FAMILY: u16 = 20;
/// Of a `nlmsghdr` with an `inet_diag_req_v2`.
const REQUEST_BYTES: u32 = 72;
/// In every network namespace.
const LOOPBACK_INDEX: u32 = 1;
// Places in the reply: a `nlmsghdr`, and then an error or an `inet_diag_msg`.
const KIND: usize = 4;
const ERROR: usize = 16;
const REMOTE_PORT: usize = 22;
const UID: usize = 80;
const INODE: usize = 84;

/// An IPv6 socket with a mapped address is found among those of IPv4.
fn encode(address: SocketAddr) -> (libc::c_int, Vec<u8>) {
    match address.ip().to_canonical() {
        IpAddr::V4(ip) => (libc::AF_INET, [&ip.octets()[..], &[0; 12]].concat()),
        IpAddr::V6(ip) => (libc::AF_INET6, ip.octets().into()),
    }
}

fn request(local: SocketAddr, remote: SocketAddr) -> Vec<u8> {
    let ((family, local_ip), (_, remote_ip)) = (encode(local), encode(remote));
    let (sequence_and_sender, any_state, any_cookie) = ([0; 8], [0xff; 4], [0xff; 8]);
    [
        &REQUEST_BYTES.to_ne_bytes()[..],
        &SOCK_DIAG_BY_FAMILY.to_ne_bytes(),
        &(libc::NLM_F_REQUEST as u16).to_ne_bytes(),
        &sequence_and_sender,
        &[family as u8, libc::IPPROTO_TCP as u8, 0, 0],
        &any_state,
        &local.port().to_be_bytes(),
        &remote.port().to_be_bytes(),
        &local_ip,
        &remote_ip,
        &LOOPBACK_INDEX.to_ne_bytes(),
        &any_cookie,
    ]
    .concat()
}

/// The user who has the TCP socket from `local` to `remote` open. A listener's `remote` has port 0.
pub(super) fn owner(local: SocketAddr, remote: SocketAddr) -> io::Result<u32> {
    ask_kernel(local, remote).or_else(|error| look_up(local, remote).ok_or(error))
}

fn look_up(local: SocketAddr, remote: SocketAddr) -> Option<u32> {
    let plain = |address: SocketAddr| (address.ip().to_canonical(), address.port());
    let tables = [procfs::net::tcp, procfs::net::tcp6].repeat(TABLE_READS);
    let mut sockets = tables.into_iter().flat_map(|table| table().unwrap_or_default());
    let is_it = |socket: &procfs::net::TcpNetEntry| {
        socket.inode != 0
            && plain(socket.local_address) == plain(local)
            && socket.remote_address.port() == remote.port()
            && (remote.port() == 0 || plain(socket.remote_address) == plain(remote))
    };
    sockets.find(is_it).map(|socket| socket.uid)
}

fn ask_kernel(local: SocketAddr, remote: SocketAddr) -> io::Result<u32> {
    let (domain, protocol) = (Domain::from(libc::AF_NETLINK), libc::NETLINK_SOCK_DIAG.into());
    let mut kernel = Socket::new(domain, Type::DGRAM.nonblocking(), Some(protocol))?;
    // The reply is there when this returns.
    kernel.send(&request(local, remote))?;
    let mut reply = [0; 512];
    let _ = kernel.read(&mut reply)?;
    let half = |at: usize| [reply[at], reply[at + 1]];
    let word = |at: usize| u32::from_ne_bytes([0, 1, 2, 3].map(|byte| reply[at + byte]));
    if u16::from_ne_bytes(half(KIND)) != SOCK_DIAG_BY_FAMILY {
        return Err(io::Error::from_raw_os_error(word(ERROR).cast_signed().wrapping_neg()));
    }
    // A socket that has been closed lingers with no inode, as root's. For one that is gone, the
    // kernel answers with whatever listens on its port.
    if word(INODE) == 0 || u16::from_be_bytes(half(REMOTE_PORT)) != remote.port() {
        return Err(io::ErrorKind::NotConnected.into());
    }
    Ok(word(UID))
}

/// The user at the other end of a connection that was accepted.
pub(super) fn user_of(stream: &TcpStream) -> Option<u32> {
    let user = owner(stream.peer_addr().ok()?, stream.local_addr().ok()?).ok()?;
    // After a reset, the addresses may have gone to another user's connection.
    stream.peer_addr().is_ok().then_some(user)
}

#[cfg(test)]
mod tests {
    use std::net::{Shutdown, TcpListener, TcpStream};

    use super::*;

    fn own_user() -> Option<u32> {
        Some(rustix::process::geteuid().as_raw())
    }

    #[test]
    fn a_clients_user_is_known_in_every_family_of_addresses() {
        let mapped = "::ffff:127.0.0.1";
        for (server, client) in [
            ("127.0.0.1", "127.0.0.1"),
            ("127.0.0.1", mapped),
            (mapped, "127.0.0.1"),
            ("::1", "::1"),
        ] {
            // A host may have IPv6 turned off.
            if server != client || server == "::1" {
                let Ok(_) = TcpListener::bind("[::1]:0") else { continue };
            }
            let listener = TcpListener::bind((server, 0)).unwrap();
            let stream =
                TcpStream::connect((client, listener.local_addr().unwrap().port())).unwrap();
            let (accepted, peer) = listener.accept().unwrap();
            stream.shutdown(Shutdown::Write).unwrap();
            let found = owner(peer, accepted.local_addr().unwrap());
            let listed = look_up(peer, accepted.local_addr().unwrap());
            assert_eq!([found.ok(), listed], [own_user(); 2], "{client} to {server}");
        }
    }

    #[test]
    fn a_client_that_has_closed_is_nobodys() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let server = listener.local_addr().unwrap();
        let stream = TcpStream::connect(server).unwrap();
        let (mut accepted, peer) = listener.accept().unwrap();
        drop(stream);
        // Another test's child may share the socket for a moment, and the end comes after that.
        assert_eq!(accepted.read(&mut [0]).unwrap(), 0);
        assert_eq!(owner(peer, server).ok(), None);
    }

    #[test]
    fn a_listener_does_not_pass_for_a_client_on_its_port() {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let local = listener.local_addr().unwrap();
        let to_port = |port| owner(local, SocketAddr::new(local.ip(), port)).ok();
        assert_eq!([to_port(0), to_port(9)], [own_user(), None]);
    }
}
