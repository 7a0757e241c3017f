//! Many runs, on every core.

use std::num::NonZero;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;

pub(crate) fn cores() -> usize {
    thread::available_parallelism().map_or(1, NonZero::get)
}

/// The results of `work` for `0..count`, in that order however they were shared out. It stops at an
/// error.
pub(crate) fn map<T: Send>(
    count: usize,
    work: impl Fn(usize) -> anyhow::Result<T> + Sync,
) -> anyhow::Result<Vec<T>> {
    let next = AtomicUsize::new(0);
    let take_turns = || {
        let turns = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
        let run = |index| {
            let result = work(index).inspect_err(|_| next.store(count, Ordering::Relaxed));
            (index, result)
        };
        Vec::from_iter(turns.take_while(|index| *index < count).map(run))
    };
    let cores = cores().min(count);
    let mut results = thread::scope(|scope| {
        // A thread that cannot be had leaves its share to the rest.
        let spawn = |_| thread::Builder::new().spawn_scoped(scope, take_turns).ok();
        let others: Vec<_> = (1..cores).filter_map(spawn).collect();
        let mut results = take_turns();
        for other in others {
            results.extend(other.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
        }
        results
    });
    results.sort_by_key(|(index, _)| *index);
    results.into_iter().map(|(_, result)| result).collect()
}
