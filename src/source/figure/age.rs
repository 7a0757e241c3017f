//! How long ago a file was written, whatever the wall clock has done since.

use std::time::{Duration, Instant, SystemTime};

/// The wall clock is asked only when the file's stamp is new. If it were asked each time, a step
/// back would revive a figure whose writer died long ago, and a step forwards would drop a good one.
#[derive(Default)]
pub(super) struct FileAge(Option<(SystemTime, Duration, Instant)>);

impl FileAge {
    pub(super) fn given(&mut self, modified: SystemTime) -> Duration {
        self.0.take_if(|(known, ..)| *known != modified);
        let (_, age, seen) = self.0.get_or_insert_with(|| {
            (modified, modified.elapsed().unwrap_or_default(), Instant::now())
        });
        age.saturating_add(seen.elapsed())
    }
}
