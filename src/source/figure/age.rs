//! When a file was written, whatever the wall clock has done since.

use std::time::{Duration, Instant, SystemTime};

/// The wall clock is asked only when the file's stamp is new. If it were asked each time, a step
/// back would revive a figure whose writer died long ago, and a step forwards would drop a good one.
#[derive(Default)]
pub(super) struct FileAge(Option<(SystemTime, Duration, Instant)>);

impl FileAge {
    /// Its age, and the seconds from `origin` to its writing, which stay the same until the next.
    pub(super) fn given(&mut self, modified: SystemTime, origin: Instant) -> (Duration, f64) {
        self.0.take_if(|(known, ..)| *known != modified);
        let (_, age, seen) = self.0.get_or_insert_with(|| {
            (modified, modified.elapsed().unwrap_or_default(), Instant::now())
        });
        let written = seen.duration_since(origin).as_secs_f64() - age.as_secs_f64();
        (age.saturating_add(seen.elapsed()), written)
    }
}
