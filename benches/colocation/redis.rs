//! The service: a private Redis, with requests that cost a known amount of CPU.
//!
//! A request counts the members that one small set shares with a set of them all. That is
//! one short line each way and many hash lookups, so the generator has little to do.

use std::io::{BufRead, BufReader, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use fastrand::Rng;

use crate::cores::Cores;
use crate::rig::{Sandbox, eventually, pin_command};
use crate::{generator, schedule};

/// The share of a core that Redis should use at the steady rate.
const LOAD: f64 = 0.25;
const CALIBRATION_ROUNDS: usize = 4;
const CALIBRATION_LENGTH: Duration = Duration::from_millis(700);
const TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Clone, Copy)]
pub(crate) enum WorkingSet {
    /// Fits a core's own cache.
    Small,
    /// About 10 MB: beyond a core's own cache, and within the one that it shares.
    Large,
}

#[derive(Clone, Copy)]
pub(crate) struct Dataset {
    working_set: WorkingSet,
    lookups_per_request: usize,
}

impl Dataset {
    /// Sizes a request so that the steady rate loads this machine's core by a quarter.
    pub(crate) fn calibrated(working_set: WorkingSet, cores: Cores) -> Self {
        let mut dataset = Self { working_set, lookups_per_request: 1000 };
        for _ in 0..CALIBRATION_ROUNDS {
            let sandbox = Sandbox::new();
            let redis = Redis::start(&sandbox, "redis", cores.redis, dataset);
            let arrivals = schedule::steady(&mut Rng::with_seed(0), CALIBRATION_LENGTH);
            let before = sandbox.cgroup("redis").cpu_time();
            generator::drive(&redis, cores, Instant::now(), &arrivals, |_| ());
            let used = sandbox.cgroup("redis").cpu_time() - before;
            let load = used.as_secs_f64() / arrivals.len() as f64 * schedule::REQUESTS_PER_SECOND;
            let scaled = dataset.lookups_per_request as f64 * LOAD / load;
            dataset.lookups_per_request = (scaled as usize).max(1);
        }
        dataset
    }

    fn sets(self) -> usize {
        match self.working_set {
            WorkingSet::Small => 1,
            WorkingSet::Large => 100_000_usize.div_ceil(self.lookups_per_request),
        }
    }
}

/// A server that lives as long as its sandbox.
pub(crate) struct Redis {
    address: SocketAddr,
    dataset: Dataset,
}

impl Redis {
    pub(crate) fn start(sandbox: &Sandbox, cgroup: &str, cpu: usize, dataset: Dataset) -> Self {
        let free = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).and_then(|port| port.local_addr());
        let address = free.expect("a free port");
        let mut command = Command::new("redis-server");
        command.args(["--bind", "127.0.0.1", "--port", &address.port().to_string()]);
        command.args(["--save", "", "--appendonly", "no"]);
        // It would load a dump that lay in its working directory.
        let empty = tempfile::tempdir().expect("a working directory");
        command.current_dir(empty.path()).stdin(Stdio::null()).stdout(Stdio::null());
        pin_command(&mut command, cpu);
        let server = sandbox.spawn(cgroup, command);
        eventually("Redis to listen", TIMEOUT, || {
            assert!(server.is_alive(), "Redis exited on starting");
            TcpStream::connect(address).is_ok()
        });

        let redis = Self { address, dataset };
        redis.populate();
        redis
    }

    pub(crate) fn connect(&self) -> TcpStream {
        let connection = TcpStream::connect(self.address).expect("a connection to Redis");
        connection.set_nodelay(true).expect("TCP_NODELAY");
        connection.set_read_timeout(Some(TIMEOUT)).expect("a read timeout");
        connection.set_write_timeout(Some(TIMEOUT)).expect("a write timeout");
        connection
    }

    /// Every distinct request. Sent in turn, they sweep the working set.
    pub(crate) fn requests(&self) -> Vec<String> {
        (1..=self.dataset.sets()).map(|set| format!("SINTERCARD 2 set:{set} all\r\n")).collect()
    }

    /// What each of those requests must be answered with.
    pub(crate) fn reply(&self) -> String {
        format!(":{}\r\n", self.dataset.lookups_per_request)
    }

    fn populate(&self) {
        let (sets, members) = (self.dataset.sets(), self.dataset.lookups_per_request);
        let script = format!(
            "for set = 1, {sets} do for member = 1, {members} do \
               local name = set .. ':' .. member \
               redis.call('SADD', 'set:' .. set, name) redis.call('SADD', 'all', name) \
             end end return {members}"
        );
        let mut connection = self.connect();
        write!(connection, "EVAL \"{script}\" 0\r\n").expect("to send the script");
        let mut reply = String::new();
        BufReader::new(connection).read_line(&mut reply).expect("the script's reply");
        assert_eq!(reply, self.reply(), "Redis refused the data");
    }
}
