//! A signal over time, in a bounded number of buckets that keep their extremes.

use base64::alphabet::STANDARD;
use serde::ser::{Serialize, SerializeStruct, Serializer};

use super::axis::Span;

const NARROWEST_SECS: f64 = 1.0 / 1024.0;
/// Values are held within this, so that they and their differences fit an `f32`.
const LARGEST: f64 = 1e37;
/// A value is written as two digits of base 64, from the series' least to its greatest.
const TOP_LEVEL: f64 = 4095.0;

#[derive(Clone, Copy, Default)]
struct Bucket {
    least: f32,
    most: f32,
    sum: f64,
    count: u64,
}

impl Bucket {
    fn of(value: f64) -> Self {
        let value = value.clamp(-LARGEST, LARGEST);
        Self { least: value as f32, most: value as f32, sum: value, count: 1 }
    }

    fn absorb(&mut self, other: Bucket) {
        if self.count == 0 {
            *self = other;
        } else if other.count > 0 {
            (self.least, self.most) = (self.least.min(other.least), self.most.max(other.most));
            (self.sum, self.count) = (self.sum + other.sum, self.count + other.count);
        }
    }
}

/// Buckets are a power of two seconds wide, and join in pairs when there are too many.
pub(super) struct Series {
    width: f64,
    /// The number of the first bucket, counted from the start of the axis.
    first: u64,
    buckets: Vec<Bucket>,
    has_pace: bool,
}

impl Default for Series {
    fn default() -> Self {
        Self { width: NARROWEST_SECS, first: 0, buckets: Vec::new(), has_pace: false }
    }
}

impl Series {
    pub(super) fn is_empty(&self) -> bool {
        self.buckets.is_empty()
    }

    /// Puts a value in the buckets that `span` covers, and keeps at most `room` buckets.
    pub(super) fn add(&mut self, span: Span, value: f64, room: usize) {
        if !self.has_pace && span.secs() > 0.0 {
            // Buckets that are much narrower than the samples would only repeat them.
            self.has_pace = true;
            while 2.0 * self.width <= span.secs() {
                self.widen();
            }
        }
        if self.is_empty() {
            self.first = self.covered_by(span).0;
        }
        let (from, to) = loop {
            let (from, to) = self.covered_by(span);
            let (from, to) = (from.saturating_sub(self.first), to.saturating_sub(self.first));
            if to < room as u64 {
                break (from as usize, to as usize);
            }
            self.widen();
        };
        if self.buckets.len() <= to {
            self.buckets.resize(to + 1, Bucket::default());
        }
        self.buckets[from..=to].iter_mut().for_each(|bucket| bucket.absorb(Bucket::of(value)));
    }

    /// The first and last bucket whose middle is in `span`, or else the one in which it ends.
    fn covered_by(&self, span: Span) -> (u64, u64) {
        let (from, to) = (span.from / self.width, span.to / self.width);
        match ((from + 0.5) as u64, (to + 0.5) as u64) {
            (first, end) if first < end => (first, end - 1),
            _ => {
                let only = (to.ceil() as u64).saturating_sub(1);
                (only, only)
            }
        }
    }

    pub(super) fn shrink_to(&mut self, room: usize) {
        while self.buckets.len() > room.max(2) {
            self.widen();
        }
    }

    fn widen(&mut self) {
        let offset = (self.first % 2) as usize;
        let length = if self.is_empty() { 0 } else { (self.buckets.len() + offset).div_ceil(2) };
        let mut wider = vec![Bucket::default(); length];
        for (index, &bucket) in self.buckets.iter().enumerate() {
            wider[(index + offset) / 2].absorb(bucket);
        }
        (self.width, self.first, self.buckets) = (2.0 * self.width, self.first / 2, wider);
    }

    /// Each bucket is `.` if it is empty, `=` and a level if its values are alike, and else three
    /// levels: its least, mean and greatest.
    fn encode(&self, least: f32, most: f32) -> String {
        let (digits, range) = (STANDARD.as_str().as_bytes(), f64::from(most) - f64::from(least));
        let level = |value: f64| {
            let share = if range > 0.0 { (value - f64::from(least)) / range } else { 0.0 };
            let level = (share.clamp(0.0, 1.0) * TOP_LEVEL).round() as usize;
            [digits[level / 64], digits[level % 64]].map(char::from)
        };
        let mut text = String::new();
        for bucket in &self.buckets {
            let (low, high) = (level(bucket.least.into()), level(bucket.most.into()));
            match bucket.count {
                0 => text.push('.'),
                _ if low == high => text.extend(['=', low[0], low[1]]),
                count => text.extend([low, level(bucket.sum / count as f64), high].as_flattened()),
            }
        }
        text
    }
}

impl Serialize for Series {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        let filled = || self.buckets.iter().filter(|bucket| bucket.count > 0);
        let least = filled().map(|bucket| bucket.least).reduce(f32::min);
        let Some((least, most)) = least.zip(filled().map(|bucket| bucket.most).reduce(f32::max))
        else {
            return serializer.serialize_none();
        };
        let mut fields = serializer.serialize_struct("Series", 5)?;
        fields.serialize_field("from", &(self.first as f64 * self.width))?;
        fields.serialize_field("width", &self.width)?;
        fields.serialize_field("least", &least)?;
        fields.serialize_field("most", &most)?;
        fields.serialize_field("buckets", &self.encode(least, most))?;
        fields.end()
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn each_second(values: impl IntoIterator<Item = Option<f64>>, room: usize) -> Series {
        let mut series = Series::default();
        for (second, value) in (0..).map(f64::from).zip(values) {
            if let Some(value) = value {
                series.add(Span { from: second, to: second + 1.0 }, value, room);
            }
        }
        series
    }

    #[test]
    fn one_value_in_a_hundred_thousand_stays_where_it_was() {
        let value = |second| match second {
            31_337 => 9.0,
            77_777 => -2.0,
            _ => 1.0,
        };
        let series = each_second((0..100_000).map(value).map(Some), 64);
        assert_eq!((series.buckets.len(), series.width), (49, 2048.0));
        let odd = series.buckets.iter().enumerate().filter(|(_, it)| it.least != it.most);
        let odd: Vec<_> = odd.map(|(index, it)| (index, it.least, it.most)).collect();
        assert_eq!(odd, [(31_337 / 2048, 1.0, 9.0), (77_777 / 2048, -2.0, 1.0)]);
    }

    #[test]
    fn absent_is_written_apart_from_zero() {
        let mut series = each_second([None, Some(0.0), None, Some(0.0), Some(4.0), Some(0.0)], 64);
        let written = json!({"from": 1.0, "width": 1.0, "least": 0.0, "most": 4.0, "buckets": "=AA.=AA=//=AA"});
        assert_eq!(json!(series), written);
        series.shrink_to(3);
        assert_eq!(json!(series)["buckets"], "=AA=AAAAgA//");
        assert_eq!(json!(Series::default()), json!(null));
    }

    #[test]
    fn a_leap_of_ages_and_a_huge_value_take_no_room() {
        let mut series = each_second([Some(1.0)], 64);
        series.add(Span::moment(1e19), f64::MAX, 64);
        assert!(series.buckets.len() <= 64);
        assert!(json!(series)["most"].as_f64().is_some_and(|most| most > 1e36));
    }
}
