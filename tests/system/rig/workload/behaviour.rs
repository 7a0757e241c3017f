//! What each workload does, in its own process.

use std::fs::{self, File};
use std::hint::black_box;
use std::io::{self, Read, Write};
use std::net::TcpListener;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::thread::{self, sleep};
use std::time::{Duration, Instant};

use nix::sys::wait::wait;
use nix::unistd::{ForkResult, fork};
use rustix::time::{ClockId, clock_gettime};
use signal_hook::consts::SIGTERM;
use signal_hook::iterator::Signals;

use super::{Workload, known_loop};

const REQUEST: Duration = Duration::from_micros(100);
const MAX_CHILDREN: usize = 20;
const CHILD_LIFETIME: Duration = Duration::from_millis(50);

pub(super) fn perform(workload: Workload) {
    match workload {
        Workload::Spin { threads } => {
            spin_in_background(threads);
            reply_and_rest();
        }
        Workload::Sleep => reply_and_rest(),
        Workload::DutyCycle { busy_ms, sleep_ms } => {
            reply();
            loop {
                use_cpu(Duration::from_millis(busy_ms));
                sleep(Duration::from_millis(sleep_ms));
            }
        }
        Workload::Service { threads, mean_gap_ms } => {
            for _ in 0..threads {
                thread::spawn(move || serve(Duration::from_millis(mean_gap_ms)));
            }
            reply_and_rest();
        }
        Workload::PingPong { pipes, serves } => {
            // For both, so that neither side waits for the other to open it.
            let open = |pipe| File::options().read(true).write(true).open(pipe).expect("a pipe");
            let [mut out, mut back] = [serves, !serves].map(|it| open(&pipes[usize::from(it)]));
            reply();
            serves.then(|| out.write_all(b"x"));
            while back.read_exact(&mut [0]).and_then(|()| out.write_all(b"x")).is_ok() {}
        }
        Workload::AnswerWhileBusy { threads, port, busy_ms } => {
            let listener = TcpListener::bind(("127.0.0.1", port)).expect("a free port");
            spin_in_background(threads);
            reply();
            for mut stream in listener.incoming().flatten() {
                use_cpu(Duration::from_millis(busy_ms));
                let _ = stream.write_all(b"ok");
            }
        }
        Workload::Fork => keep_forking(),
        Workload::MarkOnSigterm { marker, threads } => {
            let mut signals = Signals::new([SIGTERM]).expect("a SIGTERM handler");
            spin_in_background(threads);
            reply();
            signals.forever().next();
            File::create(marker).expect("the marker file");
        }
        Workload::IgnoreSigterm { threads } => {
            let _unread = Signals::new([SIGTERM]).expect("a SIGTERM handler");
            spin_in_background(threads);
            reply_and_rest();
        }
        Workload::HoldMemory { mib } => {
            // Not zeros, which the kernel would supply without any pages.
            let _held = black_box(vec![1_u8; mib << 20]);
            reply_and_rest();
        }
        Workload::FillPageCache { mib } => {
            // Reading a hole fills the cache with pages that were never dirty, and uses no disk.
            let mut file = tempfile::tempfile_in("/var/tmp").expect("a file in /var/tmp");
            file.set_len(mib << 20).expect("a sparse file");
            io::copy(&mut file, &mut io::sink()).expect("to read the file");
            reply_and_rest();
        }
        Workload::RereadFile { path, mib_per_second } => {
            let mut file = File::open(path).expect("a file to read");
            io::copy(&mut file, &mut io::sink()).expect("to read the file");
            reply();
            let (mut part, mut due) = (vec![0; 1 << 20], Instant::now());
            for offset in (0..file.metadata().expect("its size").len()).step_by(part.len()).cycle()
            {
                file.read_at(&mut part, offset).expect("to read the file");
                due = Instant::now().max(due + Duration::from_secs(1) / mib_per_second);
                sleep(due.saturating_duration_since(Instant::now()));
            }
        }
        Workload::StreamFile { path, passes } => {
            let (file, mut part) = (File::open(path).expect("a file to read"), vec![0; 1 << 20]);
            reply();
            let offsets = (0..file.metadata().expect("its size").len()).step_by(part.len());
            for offset in (0..passes).flat_map(|_| offsets.clone()).flat_map(|it| [it; 2]) {
                file.read_at(&mut part, offset).expect("to read the file");
            }
        }
        Workload::KnownLoop { instructions } => {
            reply();
            for _ in io::stdin().lines().map_while(Result::ok) {
                known_loop::execute(instructions);
                reply();
            }
            rest();
        }
        Workload::WriteFile { path, writes } => write_file(&path, writes).expect("file operations"),
    }
}

/// Tells the parent that the work is in place, or done.
fn reply() {
    println!();
}

fn rest() -> ! {
    loop {
        thread::park();
    }
}

fn reply_and_rest() -> ! {
    reply();
    rest()
}

fn spin_in_background(threads: usize) {
    for _ in 0..threads {
        // Not a pause instruction, which makes a hypervisor take the CPU away.
        thread::spawn(|| {
            loop {
                known_loop::execute(u64::MAX);
            }
        });
    }
}

fn serve(mean_gap: Duration) {
    loop {
        sleep(mean_gap.mul_f64(-(1.0 - fastrand::f64()).ln()));
        let began = Instant::now();
        while began.elapsed() < REQUEST {}
    }
}

/// Counts CPU time and not wall time, so that waiting for the CPU lengthens the work.
fn use_cpu(amount: Duration) {
    let used = || Duration::try_from(clock_gettime(ClockId::ThreadCPUTime)).expect("a CPU time");
    let goal = used() + amount;
    while used() < goal {
        known_loop::execute(50_000);
    }
}

fn keep_forking() -> ! {
    (0..MAX_CHILDREN).for_each(|_| fork_child());
    reply();
    loop {
        wait().expect("a child to reap");
        fork_child();
    }
}

#[allow(unsafe_code)]
fn fork_child() {
    // SAFETY: this workload has one thread, so the child inherits no lock held by another.
    if let ForkResult::Child = unsafe { fork() }.expect("a fork") {
        use_cpu(Duration::from_millis(2));
        sleep(CHILD_LIFETIME);
        std::process::exit(0);
    }
}

fn write_file(path: &Path, writes: usize) -> io::Result<()> {
    let mut file = File::create(path)?;
    for _ in 0..writes {
        // Between the steps, a write that must not count as one.
        reply();
        file.write_all(b"x")?;
    }
    file.sync_all()?;
    let renamed = path.with_extension("renamed");
    fs::rename(path, &renamed)?;
    fs::remove_file(renamed)
}
