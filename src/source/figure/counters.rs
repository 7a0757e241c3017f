//! How much each counter has grown, where two reads can be compared at all.

use std::collections::BTreeMap;
use std::time::Duration;

use super::prometheus::{Series, SeriesId};

/// Counters that go back twice within this many reads are not those of one process. Two workers
/// that answer at random go this long without a step back once in 30 million tries.
const SETTLED_READS: u32 = 30;
/// The values dropped after counters go back for no known reason. Until they go back again, a
/// restart cannot be told from a switch to another worker.
const DOUBTFUL_READS: u32 = 2;

#[derive(Clone, Copy)]
struct Counter {
    value: f64,
    /// In seconds: the sample's own time, or else that of the read.
    time: f64,
    per_second: Option<f64>,
}

pub(super) struct Growth {
    /// Of each series since the read before, in the order given.
    pub(super) amounts: Vec<f64>,
    /// Of all together, once each has been renewed.
    pub(super) per_second: Option<f64>,
}

#[derive(Default)]
pub(super) struct Counters {
    last: BTreeMap<SeriesId, Counter>,
    process_start: Option<f64>,
    /// The reads still to pass before the last break in the counters is forgotten.
    unsettled: u32,
    doubtful: u32,
    is_mixed: bool,
}

impl Counters {
    /// `Ok(None)` for a first read, a restart, or samples that have not been renewed.
    pub(super) fn advance(
        &mut self,
        series: &[Series],
        process_start: Option<f64>,
        seconds: f64,
        max_age: Duration,
    ) -> Result<Option<Growth>, String> {
        if series.iter().any(|it| !it.value.is_finite()) {
            return Err("a counter is not a finite number".into());
        }
        self.notice_break(series, process_start, seconds);
        let growth = self.grow(series, seconds, max_age)?;
        if self.is_mixed {
            return Err("its counters keep going back, as when several workers answer in turn; \
                        have the application add up its workers' counters"
                .into());
        }
        let is_trusted = self.doubtful == 0;
        self.doubtful = self.doubtful.saturating_sub(growth.is_some().into());
        Ok(growth.filter(|_| is_trusted))
    }

    fn notice_break(&mut self, series: &[Series], process_start: Option<f64>, seconds: f64) {
        let starts = process_start.zip(std::mem::replace(&mut self.process_start, process_start));
        let is_restart = starts.is_some_and(|(now, before)| now > before);
        let is_back = |it: &Series| {
            let time = it.stamp.unwrap_or(seconds);
            self.last.get(&it.id).is_some_and(|last| it.value < last.value || time < last.time)
        };
        if is_restart
            || starts.is_some_and(|(now, before)| now < before)
            || series.iter().any(is_back)
        {
            self.is_mixed |= !is_restart && self.unsettled > 0;
            self.doubtful = if is_restart { 0 } else { DOUBTFUL_READS };
            self.unsettled = SETTLED_READS;
            self.last.clear();
        } else {
            self.unsettled = self.unsettled.saturating_sub(1);
            self.is_mixed &= self.unsettled > 0;
        }
    }

    fn grow(
        &mut self,
        series: &[Series],
        seconds: f64,
        max_age: Duration,
    ) -> Result<Option<Growth>, String> {
        let before = std::mem::take(&mut self.last);
        let is_first = !series.iter().any(|it| before.contains_key(&it.id));
        let time_of = |it: &Series| it.stamp.unwrap_or(seconds);
        let newest = series.iter().map(time_of).fold(f64::MIN, f64::max);
        let (mut amounts, mut is_renewed) = (Vec::new(), false);
        for it in series {
            let (value, time) = (it.value, time_of(it));
            let (amount, counter) = match before.get(&it.id) {
                Some(last) if time > last.time => {
                    is_renewed = true;
                    let amount = value - last.value;
                    (amount, Counter { value, time, per_second: Some(amount / (time - last.time)) })
                }
                // Each series may have its own times. One that has ended holds up no other.
                Some(&last) if newest - time > max_age.as_secs_f64() => {
                    (0.0, Counter { per_second: Some(0.0), ..last })
                }
                Some(&last) => (0.0, last),
                // Nobody knows over what time a new series has gathered its count.
                None => (0.0, Counter { value, time, per_second: (!is_first).then_some(0.0) }),
            };
            amounts.push(amount);
            if self.last.insert(it.id.clone(), counter).is_some() {
                return Err(format!("it has a series of `{}` twice", it.id.name));
            }
        }
        let per_second = self.last.values().map(|counter| counter.per_second).sum();
        Ok(is_renewed.then_some(Growth { amounts, per_second }))
    }
}
