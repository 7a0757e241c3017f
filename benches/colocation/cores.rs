//! The two cores in use, and how the measuring threads keep theirs.

use std::sync::Once;

use nix::libc;
use nix::sched::{CpuSet, sched_getaffinity, sched_setaffinity};
use nix::unistd::Pid;

const THIS_THREAD: Pid = Pid::from_raw(0);

#[derive(Clone, Copy)]
pub(crate) struct Cores {
    pub(crate) redis: usize,
    pub(crate) other: usize,
}

/// Sending and receiving outrank watching.
#[derive(Clone, Copy)]
pub(crate) enum Urgency {
    Observer = 1,
    Generator = 2,
}

impl Cores {
    pub(crate) fn choose() -> Self {
        let allowed = sched_getaffinity(THIS_THREAD).expect("this thread's CPUs");
        let mut cpus = (0..CpuSet::count()).filter(|&cpu| allowed.is_set(cpu) == Ok(true));
        match (cpus.next(), cpus.next()) {
            (Some(other), Some(redis)) => Self { redis, other },
            _ => panic!("the benchmark needs two CPUs"),
        }
    }

    /// Moves this thread to the other core, ahead of any batch job there.
    ///
    /// A process started from this thread would inherit both, so start none.
    pub(crate) fn claim_other(self, urgency: Urgency) {
        let mut only = CpuSet::new();
        only.set(self.other).expect("a CPU number in range");
        sched_setaffinity(THIS_THREAD, &only).expect("to pin this thread");

        let priority = libc::sched_param { sched_priority: urgency as i32 };
        #[allow(unsafe_code)]
        // SAFETY: the pointer is to a live `sched_param`, which the kernel only reads.
        let refused = unsafe { libc::sched_setscheduler(0, libc::SCHED_FIFO, &priority) } != 0;
        if refused {
            static WARNING: Once = Once::new();
            WARNING.call_once(|| eprintln!("no real-time priority here; check the send lag"));
            rustix::process::setpriority_process(None, -20).expect("the highest ordinary priority");
        }
    }
}
