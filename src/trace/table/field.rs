//! What a column can hold, and the headers and units by which it is known.

use std::sync::Arc;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Field {
    Time,
    Executor,
    Framework,
    Class,
    Revocable,
    Allocation,
    CpuTime,
    UserTime,
    SystemTime,
    CpuUsage,
    ThrottledTime,
    Cycles,
    Instructions,
    CacheMisses,
    CacheOccupancy,
    Memory,
    Figure(Arc<str>),
}

/// How a column counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Counting {
    /// A running total.
    Total,
    /// The amount since the executor's row before.
    Delta,
}

/// A unit's spellings, and its size in seconds, bytes or CPUs.
pub(super) type Unit = (&'static [&'static str], f64);

const TIME: &[Unit] = &[
    (&["s", "sec", "secs", "seconds"], 1.0),
    (&["ms", "msec", "millis", "milliseconds"], 1e-3),
    (&["us", "usec", "micros", "microseconds"], 1e-6),
    (&["ns", "nsec", "nanos", "nanoseconds"], 1e-9),
];
const CLOCK: &[Unit] = &[TIME[0], TIME[1], TIME[2], TIME[3], (&["days"], 86_400.0)];
const SIZE: &[Unit] = &[
    (&["b", "bytes"], 1.0),
    (&["kb"], 1e3),
    (&["mb"], 1e6),
    (&["gb"], 1e9),
    (&["tb"], 1e12),
    (&["kib", "ki"], 1024.0),
    (&["mib", "mi"], 1_048_576.0),
    (&["gib", "gi"], 1_073_741_824.0),
    (&["tib", "ti"], 1_099_511_627_776.0),
];
const CPUS: &[Unit] =
    &[(&["cpus", "cores"], 1.0), (&["millicores", "m"], 1e-3), (&["percent", "pct", "perc"], 1e-2)];

pub(super) struct Spec {
    pub(super) field: Field,
    /// Its name in `--column`, and then the other headers that mean it, the surest first.
    pub(super) names: &'static [&'static str],
    /// Headers that mean it only when a unit follows.
    stems: &'static [&'static str],
    pub(super) units: &'static [Unit],
    /// For a counter, how it usually counts.
    pub(super) counting: Option<Counting>,
}

const fn spec(
    field: Field,
    names: &'static [&'static str],
    units: &'static [Unit],
    counting: Option<Counting>,
) -> Spec {
    Spec { field, names, stems: &[], units, counting }
}

const TOTAL: Option<Counting> = Some(Counting::Total);
const DELTA: Option<Counting> = Some(Counting::Delta);

pub(super) static SPECS: [Spec; 16] = [
    spec(
        Field::Time,
        &["time", "timestamp", "ts", "datetime", "epoch", "elapsed", "date"],
        CLOCK,
        None,
    ),
    spec(
        Field::Executor,
        &[
            "executor",
            "executor_id",
            "cgroup",
            "pod",
            "pod_name",
            "container",
            "container_name",
            "container_id",
            "task",
            "task_id",
            "name",
        ],
        &[],
        None,
    ),
    spec(Field::Framework, &["framework", "framework_id", "namespace", "pod_namespace"], &[], None),
    spec(Field::Class, &["class", "qos_class"], &[], None),
    spec(Field::Revocable, &["revocable", "is_revocable"], &[], None),
    spec(
        Field::Allocation,
        &["allocation", "cpu_allocation", "cpu_request", "cpus_soft_limit", "cpus_limit"],
        CPUS,
        None,
    ),
    Spec {
        field: Field::CpuTime,
        names: &["cpu_time"],
        stems: &["cpu", "cpu_usage", "usage", "container_cpu_usage", "cgroupfs_cpu_usage"],
        units: TIME,
        counting: TOTAL,
    },
    spec(Field::UserTime, &["user_time", "cpus_user_time"], TIME, TOTAL),
    spec(Field::SystemTime, &["system_time", "cpus_system_time"], TIME, TOTAL),
    spec(Field::CpuUsage, &["cpu_usage"], CPUS, None),
    spec(Field::ThrottledTime, &["throttled_time", "cpus_throttled_time"], TIME, TOTAL),
    spec(Field::Cycles, &["cycles", "cpu_cycles"], &[], DELTA),
    spec(Field::Instructions, &["instructions", "cpu_instructions", "cpu_instr"], &[], DELTA),
    spec(Field::CacheMisses, &["cache_misses", "cache_miss", "llc_misses"], &[], DELTA),
    spec(Field::CacheOccupancy, &["cache_occupancy", "llc_occupancy"], SIZE, None),
    spec(Field::Memory, &["memory", "mem_rss", "rss"], SIZE, None),
];

/// A header without what spelling varies in: letter case, spaces and punctuation.
pub(super) fn squash(header: &str) -> String {
    let spelled = header.to_lowercase().replace('%', "percent").replace(['µ', 'μ'], "u");
    spelled.chars().filter(|c| c.is_alphanumeric()).collect()
}

/// What a header or a mapping says about its numbers.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Form {
    pub(super) scale: Option<f64>,
    pub(super) counting: Option<Counting>,
}

impl Counting {
    pub(super) fn named(word: &str) -> Option<Self> {
        match word {
            "total" | "cumulative" => Some(Self::Total),
            "delta" => Some(Self::Delta),
            _ => None,
        }
    }
}

impl Spec {
    pub(super) fn scale_of(&self, word: &str) -> Option<f64> {
        self.units.iter().find(|(spellings, _)| spellings.contains(&word)).map(|unit| unit.1)
    }

    /// The form that the words of any header give, as in `used (ms)`.
    pub(super) fn form_in(&self, header: &str) -> Form {
        let header = header.replace('%', " % ");
        let words: Vec<_> =
            header.split(|c: char| !c.is_alphanumeric() && c != '%').map(squash).collect();
        let stated = Form {
            scale: words.iter().skip(1).rev().find_map(|word| self.scale_of(word)),
            counting: words
                .iter()
                .find_map(|word| Counting::named(word))
                .filter(|_| self.counting.is_some()),
        };
        self.recognise(&squash(&header)).map_or(stated, |(_, form)| form)
    }

    /// If a squashed header means this field: how surely, the lowest first, and in what form.
    pub(super) fn recognise(&self, header: &str) -> Option<(usize, Form)> {
        let marked = ["total", "cumulative", "delta"]
            .into_iter()
            .filter(|_| self.counting.is_some())
            .find_map(|word| {
                Some((
                    header.strip_prefix(word).or(header.strip_suffix(word))?,
                    Counting::named(word),
                ))
            });
        let (header, counting) = marked.unwrap_or((header, None));
        let mut names = self.names.iter().chain(self.stems).enumerate();
        names.find_map(|(rank, name)| {
            let letters = name.split('_');
            let rest =
                letters.into_iter().try_fold(header, |rest, word| rest.strip_prefix(word))?;
            let scale = match rest {
                "" if rank < self.names.len() => None,
                // `cpus` is not `cpu` in seconds.
                "s" if *name == "cpu" => return None,
                unit => Some(self.scale_of(unit)?),
            };
            // Kepler's name, which it gives for each interval.
            let counting =
                counting.or(Some(Counting::Delta).filter(|_| *name == "cgroupfs_cpu_usage"));
            // Beside a total, the amount per interval loses no first row. A unit beats a guess.
            let is_total = marked.is_some() && counting == Some(Counting::Total);
            let is_unitless = scale.is_none() && self.field != Field::Time;
            Some((
                rank + 100 * usize::from(is_total) + 1000 * usize::from(is_unitless),
                Form { scale, counting },
            ))
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn meanings(header: &str) -> Vec<(Field, Option<f64>, Option<Counting>)> {
        let meaning = |spec: &Spec| {
            let (_, form) = spec.recognise(&squash(header))?;
            Some((spec.field.clone(), form.scale, form.counting))
        };
        SPECS.iter().filter_map(meaning).collect()
    }

    #[test]
    fn a_header_gives_its_field_unit_and_way_of_counting() {
        for (header, meaning) in [
            ("Timestamp (ms)", (Field::Time, Some(1e-3), None)),
            ("executorId", (Field::Executor, None, None)),
            ("CPU time [µs]", (Field::CpuTime, Some(1e-6), None)),
            ("container_cpu_usage_seconds_total", (Field::CpuTime, Some(1.0), TOTAL)),
            ("CPU usage %", (Field::CpuUsage, Some(0.01), None)),
            ("total_cpu_cycles", (Field::Cycles, None, TOTAL)),
            ("mem_rss_bytes", (Field::Memory, Some(1.0), None)),
        ] {
            assert_eq!(meanings(header), [meaning], "{header}");
        }
    }

    #[test]
    fn a_header_that_could_mean_anything_means_nothing() {
        for header in
            ["cpu", "cpus", "usage", "total_time", "cycles_per_second", "memory_limit", ""]
        {
            assert_eq!(meanings(header), [], "{header}");
        }
    }
}
