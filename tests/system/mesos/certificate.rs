//! Keys and certificates for servers on loopback, made with `openssl`.

use std::path::Path;
use std::process::Command;

/// Writes `ca.pem`, and `server.pem` with `server.key` for 127.0.0.1.
pub(crate) fn issue_certificates(directory: &Path) {
    let request = "req -x509 -days 2 -nodes -newkey ec -pkeyopt ec_paramgen_curve:prime256v1";
    for rest in [
        "-subj /CN=test-ca -keyout ca.key -out ca.pem",
        "-subj /CN=test-server -keyout server.key -out server.pem -CA ca.pem -CAkey ca.key \
         -addext basicConstraints=critical,CA:FALSE -addext subjectAltName=IP:127.0.0.1",
    ] {
        let mut openssl = Command::new("openssl");
        openssl.current_dir(directory).args(request.split(' ')).args(rest.split_whitespace());
        let output = openssl.output().expect("openssl");
        assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    }
}
