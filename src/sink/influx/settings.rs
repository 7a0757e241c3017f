//! The settings of one InfluxDB sink.

use std::path::PathBuf;
use std::time::Duration;

use crate::http::{Client, ClientOptions, Login, Secret, UrlSetting};
use crate::model::Bytes;
use crate::pipeline::settings;

settings! {
    /// Has `run` write signals, the slack estimate and corrections to InfluxDB, through its 1.x write
    /// API. [Monitoring](monitoring.md#influxdb) lists the series. `replay` ignores it.
    pub(crate) struct InfluxSettings(
        /// The server, such as `http://127.0.0.1:8086`.
        url: UrlSetting,
    ) {
        /// The database, which must exist.
        database: String = "slackwater".to_owned(),
        /// The `node` tag of every point. Without it, `$NODE_NAME`, or else the host's name.
        node: Option<String> = None,
        /// The user, for HTTP Basic. It needs `password_file` or `password_variable`.
        user: Option<String> = None,
        /// A file that holds the password, and that other users cannot read.
        password_file: Option<PathBuf> = None,
        /// The name of an environment variable that holds the password.
        password_variable: Option<String> = None,
        /// PEM certificates to trust for an https `url`, in place of the system's.
        ca_file: Option<PathBuf> = None,
        /// The time between writes, at least 100 ms.
        interval: Duration = Duration::from_secs(10),
        /// How long the server may take to answer.
        timeout: Duration = Duration::from_secs(10),
        /// How much to keep while the server takes nothing, at least 4 KiB. The oldest points go first.
        max_queue: Bytes = Bytes(16 << 20),
    }
}

impl InfluxSettings {
    /// The keys that do not fit together, each with the reason.
    pub(crate) fn faults(&self) -> impl Iterator<Item = (&'static str, &'static str)> + use<> {
        let url = self.url.url();
        let passwords =
            u8::from(self.password_file.is_some()) + u8::from(self.password_variable.is_some());
        let has_colon = self.user.as_ref().is_some_and(|user| user.contains(':'));
        let has_unused_ca = self.ca_file.is_some() && url.is_ok_and(|url| !url.is_tls());
        let is_too_often = self.interval < Duration::from_millis(100);
        [
            (url.is_err(), UrlSetting::UNSHOWN_KEY, url.err().unwrap_or_default()),
            // InfluxDB takes a password there too.
            (url.is_ok_and(|url| url.has_query()), UrlSetting::UNSHOWN_KEY, "`url` must have no query"),
            (self.database.is_empty(), "database", "`database` must not be empty"),
            (
                passwords != u8::from(self.user.is_some()),
                "user",
                "give `user` with exactly one of `password_file` and `password_variable`, or none of them",
            ),
            (has_colon, UrlSetting::UNSHOWN_KEY, "`user` must not hold a colon"),
            (has_unused_ca, "ca_file", "`ca_file` needs an https `url`"),
            (is_too_often, "interval", "`interval` must be at least 100ms"),
            (self.timeout.is_zero(), "timeout", "`timeout` must be above 0"),
            (self.max_queue < Bytes(4 << 10), "max_queue", "`max_queue` must be at least 4KiB"),
        ]
        .into_iter()
        .filter_map(|(is_broken, key, message)| is_broken.then_some((key, message)))
    }

    /// Reads the password and the certificates, and so may block.
    pub(crate) fn client(&self) -> anyhow::Result<Client> {
        let password = (self.password_file.as_deref().map(Secret::from_file))
            .or_else(|| self.password_variable.as_deref().map(Secret::from_variable));
        let login = self.user.as_ref().zip(password);
        let options = ClientOptions {
            ca_file: self.ca_file.clone(),
            login: login.map(|(user, password)| Login::basic(user, password?)).transpose()?,
            timeout: self.timeout,
            ..ClientOptions::default()
        };
        Ok(Client::new(self.url.url().map_err(anyhow::Error::msg)?.clone(), options)?)
    }
}
