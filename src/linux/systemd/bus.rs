//! Calls to systemd over its private socket, one at a time. No D-Bus daemon is in between.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;
use zvariant::serialized::{Context, Data};
use zvariant::{NATIVE_ENDIAN, ObjectPath, OwnedObjectPath, OwnedValue, Type, Value};

use super::{SOCKET, Unit};

const MANAGER: &str = "/org/freedesktop/systemd1";
const NAMESPACE: &str = "org.freedesktop.systemd1";

// The numbers of the D-Bus specification: types of message, and then fields of the header.
const CALL: u8 = 1;
const RETURN: u8 = 2;
const ERROR: u8 = 3;
const PATH: u8 = 1;
const INTERFACE: u8 = 2;
const MEMBER: u8 = 3;
const ERROR_NAME: u8 = 4;
const SIGNATURE: u8 = 8;

/// Byte order, type, flags, version, the body's length, serial, and the length of the fields.
type Prefix = (u8, u8, u8, u8, u32, u32, u32);
type Header = (u8, u8, u8, u8, u32, u32, Vec<(u8, OwnedValue)>);
const PREFIX_BYTES: usize = 16;

#[derive(Debug, thiserror::Error)]
pub(crate) enum BusError {
    #[error("systemd does not answer at {SOCKET}: {0}")]
    Io(#[from] io::Error),
    #[error("systemd's answer is not understood: {0}")]
    Format(#[from] zvariant::Error),
    #[error("systemd refuses: {message}")]
    Refused { name: String, message: String },
}

/// As a body's is written: with no brackets round it.
#[derive(Serialize, Type)]
#[zvariant(signature = "g")]
struct Signature<'a>(&'a str);

fn context() -> Context {
    Context::new_dbus(NATIVE_ENDIAN, 0)
}

fn decode<T: DeserializeOwned + Type>(bytes: &[u8]) -> zvariant::Result<T> {
    Ok(Data::new(bytes, context()).deserialize()?.0)
}

/// After any error but a refusal it is of no more use.
pub(crate) struct Bus {
    socket: BufReader<UnixStream>,
    serial: u32,
    /// Whether a signal has come. systemd sends all of them to every such connection, unasked.
    pub(super) has_news: bool,
}

impl Bus {
    pub(crate) fn connect(timeout: Duration) -> Result<Self, BusError> {
        Self::over(UnixStream::connect(SOCKET)?, timeout)
    }

    fn over(mut socket: UnixStream, timeout: Duration) -> Result<Self, BusError> {
        socket.set_read_timeout(Some(timeout))?;
        socket.set_write_timeout(Some(timeout))?;
        let user = rustix::process::geteuid().as_raw().to_string();
        let user = String::from_iter(user.bytes().map(|byte| format!("{byte:02x}")));
        socket.write_all(format!("\0AUTH EXTERNAL {user}\r\nBEGIN\r\n").as_bytes())?;
        let (mut socket, mut answer) = (BufReader::new(socket), String::new());
        socket.read_line(&mut answer)?;
        match answer.starts_with("OK ") {
            true => Ok(Self { socket, serial: 0, has_news: false }),
            false => Err(io::Error::from(io::ErrorKind::ConnectionRefused).into()),
        }
    }

    /// Calls a method of the manager. Its arguments, and its results if several, are a tuple.
    pub(crate) fn call<T: DeserializeOwned + Type>(
        &mut self,
        method: &str,
        arguments: &(impl Serialize + Type),
    ) -> Result<T, BusError> {
        self.ask(MANAGER, &format!("{NAMESPACE}.Manager"), method, arguments)
    }

    /// `None` if it is not loaded.
    pub(crate) fn find(&mut self, unit: &Unit) -> Result<Option<OwnedObjectPath>, BusError> {
        match self.call("GetUnit", &(&unit.0,)) {
            Err(BusError::Refused { name, .. }) if name.ends_with(".NoSuchUnit") => Ok(None),
            found => found.map(Some),
        }
    }

    pub(crate) fn get<T: TryFrom<OwnedValue, Error: Into<zvariant::Error>>>(
        &mut self,
        object: &str,
        interface: &str,
        property: &str,
    ) -> Result<T, BusError> {
        let arguments = (format!("{NAMESPACE}.{interface}"), property);
        let value = self.ask(object, "org.freedesktop.DBus.Properties", "Get", &arguments)?;
        T::try_from(value).map_err(|error| BusError::Format(error.into()))
    }

    /// When units' files were last read, in microseconds since 1970. systemd 249 does not tell.
    pub(crate) fn loaded_at(&mut self) -> Option<u64> {
        self.get(MANAGER, "Manager", "UnitsLoadTimestamp").ok()
    }

    /// Returns once anything has changed since `has_news` was cleared, however long that takes.
    pub(super) fn wait_for_news(&mut self) -> Result<(), BusError> {
        use io::ErrorKind::{Interrupted, WouldBlock};
        while !self.has_news {
            match self.socket.fill_buf() {
                Err(error) if matches!(error.kind(), Interrupted | WouldBlock) => {}
                filled => self.has_news = filled.map(|_| true)?,
            }
        }
        Ok(())
    }

    fn ask<A: Serialize + Type, T: DeserializeOwned + Type>(
        &mut self,
        object: &str,
        interface: &str,
        method: &str,
        arguments: &A,
    ) -> Result<T, BusError> {
        let body = zvariant::to_bytes(context(), arguments)?;
        let signature = A::SIGNATURE.to_string_no_parens();
        let fields = (
            (PATH, Value::from(ObjectPath::try_from(object)?)),
            (INTERFACE, Value::from(interface)),
            (MEMBER, Value::from(method)),
            (SIGNATURE, Signature("g"), Signature(&signature)),
        );
        let fields = zvariant::to_bytes(context(), &fields)?;
        self.serial = self.serial.wrapping_add(1).max(1);
        let order = if cfg!(target_endian = "little") { b'l' } else { b'B' };
        let prefix: Prefix =
            (order, CALL, 0, 1, body.len() as u32, self.serial, fields.len() as u32);
        let mut message =
            [zvariant::to_bytes(context(), &prefix)?.bytes(), fields.bytes()].concat();
        message.resize(message.len().next_multiple_of(8), 0);
        message.extend(body.bytes());
        self.socket.get_mut().write_all(&message)?;
        self.answer()
    }

    fn answer<T: DeserializeOwned + Type>(&mut self) -> Result<T, BusError> {
        loop {
            let mut message = vec![0; PREFIX_BYTES];
            self.socket.read_exact(&mut message)?;
            let (_, kind, _, _, body_bytes, _, field_bytes): Prefix = decode(&message)?;
            let body_at = (PREFIX_BYTES + field_bytes as usize).next_multiple_of(8);
            message.resize(body_at + body_bytes as usize, 0);
            self.socket.read_exact(&mut message[PREFIX_BYTES..])?;
            match kind {
                RETURN => return Ok(decode(&message[body_at..])?),
                ERROR => {
                    let (.., fields): Header = decode(&message)?;
                    let name = fields.into_iter().find(|(field, _)| *field == ERROR_NAME);
                    return Err(BusError::Refused {
                        name: name.and_then(|(_, it)| it.try_into().ok()).unwrap_or_default(),
                        message: decode(&message[body_at..]).unwrap_or_default(),
                    });
                }
                _ => self.has_news = true,
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// A bus whose peer has said this, and then says no more.
    fn told(messages: &[&[u8]]) -> (Bus, UnixStream) {
        let (ours, mut theirs) = UnixStream::pair().unwrap();
        theirs.write_all(&[b"OK 0123\r\n", &*messages.concat()].concat()).unwrap();
        (Bus::over(ours, Duration::from_millis(20)).unwrap(), theirs)
    }

    fn message(kind: u8, error: &str, text: &str) -> Vec<u8> {
        let body = zvariant::to_bytes(context(), text).unwrap();
        let fields = vec![(ERROR_NAME, Value::from(error))];
        let header = (b'l', kind, 0u8, 1u8, body.len() as u32, 1u32, fields);
        let mut message = zvariant::to_bytes(context(), &header).unwrap().to_vec();
        message.resize(message.len().next_multiple_of(8), 0);
        [&*message, body.bytes()].concat()
    }

    #[test]
    fn a_signal_before_the_answer_is_news_and_a_refusal_keeps_its_words() {
        let unit = Unit("a.service".into());
        let (mut bus, _peer) = told(&[
            &message(4, "", "a signal"),
            &message(RETURN, "", "/unit/a"),
            &message(ERROR, "org.freedesktop.systemd1.NoSuchUnit", "not loaded"),
            &message(ERROR, "org.freedesktop.DBus.Error.AccessDenied", "Access denied"),
        ]);
        assert_eq!(bus.find(&unit).unwrap().unwrap().as_str(), "/unit/a");
        assert!(bus.has_news && bus.find(&unit).unwrap().is_none());
        assert_eq!(bus.find(&unit).unwrap_err().to_string(), "systemd refuses: Access denied");
    }

    #[test]
    fn a_manager_that_falls_silent_or_hangs_up_is_an_error() {
        let (mut bus, _peer) = told(&[&message(RETURN, "", "/unit/a")[..20]]);
        assert!(matches!(bus.find(&Unit("a.service".into())), Err(BusError::Io(_))));
        assert!(Bus::over(UnixStream::pair().unwrap().0, Duration::from_secs(1)).is_err());
    }
}
