//! An active container: it serves requests that come at random, a hundred a second.

use std::process::Command;
use std::thread::sleep;
use std::time::{Duration, Instant};

const HIDDEN_ARGUMENT: &str = "--be-service";
const MEAN_GAP: Duration = Duration::from_millis(10);
const WORK: Duration = Duration::from_micros(100);

/// Its requests come `slowness` times as seldom.
pub(crate) fn command(slowness: usize) -> Command {
    let mut command = Command::new(std::env::current_exe().expect("this program's path"));
    command.arg(HIDDEN_ARGUMENT).arg(slowness.to_string());
    command
}

/// It returns only if this process is not a service.
pub(crate) fn become_one_if_asked() {
    let mut arguments = std::env::args().skip(1);
    if arguments.next().as_deref() != Some(HIDDEN_ARGUMENT) {
        return;
    }
    let slowness: f64 = arguments.next().and_then(|it| it.parse().ok()).expect("a slowness");
    loop {
        sleep(MEAN_GAP.mul_f64(-slowness * (1.0 - fastrand::f64()).ln()));
        let began = Instant::now();
        while began.elapsed() < WORK {}
    }
}
