//! A cgroup's counts include its children's, so where a trace lists both, work must count once.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use super::scrape::{Observation, RunningTotal};
use crate::model::{Class, ExecutorId, Reading, Time};

/// A parent and its children are read moments apart, which leaves less than this between them.
const LEAST_OWN_CPUS: f64 = 0.05;

/// What is kept of a cgroup that has been listed with a child.
#[derive(Default)]
struct Parent {
    /// The CPU seconds of itself and of each child, when it was last read.
    last: BTreeMap<ExecutorId, f64>,
    read_at: Option<Time>,
    own: RunningTotal,
    /// It has had work that no listed child accounts for, and so is an executor from then on.
    has_own_work: bool,
}

#[derive(Default)]
pub(super) struct Subtrees(BTreeMap<ExecutorId, Parent>);

fn path(id: &ExecutorId) -> &Path {
    Path::new(id.executor_id())
}

/// For each observation, the nearest one above it.
fn parents(observations: &[Observation]) -> Vec<Option<usize>> {
    let places: BTreeMap<_, _> = (observations.iter().enumerate().rev())
        .map(|(index, Observation { id, .. })| ((id.framework_id(), path(id)), index))
        .collect();
    let parent = |Observation { id, .. }: &Observation| {
        path(id).ancestors().skip(1).find_map(|up| places.get(&(id.framework_id(), up)).copied())
    };
    observations.iter().map(parent).collect()
}

impl Subtrees {
    /// A revocable cgroup includes those below it, as in a live run. Any other gives way to its
    /// children, and keeps only what they leave.
    pub(super) fn count_once(
        &mut self,
        observations: &mut Vec<Observation>,
        mut is_revocable: impl FnMut(&Observation) -> bool,
    ) {
        let depth = |it: &Observation| path(&it.id).components().count();
        let mut depths = observations.iter().map(depth);
        let first = depths.next();
        if self.0.is_empty() && depths.all(|depth| Some(depth) == first) {
            return;
        }
        let parents = parents(observations);
        let above = |index: usize| std::iter::successors(parents[index], |&up| parents[up]);
        let mut wholes: BTreeSet<usize> = parents.iter().flatten().copied().collect();
        wholes.retain(|&index| is_revocable(&observations[index]));
        // What the trace calls production never passes for a part of revocable work.
        for (index, observation) in observations.iter().enumerate() {
            if observation.class == Some(Class::Production) {
                above(index).for_each(|up| _ = wholes.remove(&up));
            }
        }
        let mut is_kept = vec![true; observations.len()];
        let mut children = BTreeMap::<usize, Vec<&Observation>>::new();
        for (index, observation) in observations.iter().enumerate() {
            if above(index).any(|up| wholes.contains(&up)) {
                is_kept[index] = false;
                continue;
            }
            if self.0.contains_key(&observation.id) {
                children.entry(index).or_default();
            }
            if let Some(parent) = parents[index] {
                children.entry(parent).or_default().push(observation);
            }
        }
        let mut earlier = std::mem::take(&mut self.0);
        let mut remainders = Vec::new();
        for (index, children) in children {
            let whole = &observations[index];
            let mut parent = earlier.remove(&whole.id).unwrap_or_default();
            remainders.push((index, parent.remainder(whole, &children)));
            is_kept[index] = parent.has_own_work;
            self.0.insert(whole.id.clone(), parent);
        }
        for (index, reading) in remainders {
            observations[index].reading = reading;
        }
        let mut is_kept = is_kept.into_iter();
        observations.retain(|_| is_kept.next().unwrap_or(true));
    }
}

impl Parent {
    fn remainder(&mut self, whole: &Observation, children: &[&Observation]) -> Reading {
        let cpu_secs = |it: &Observation| Some(it.reading.cpu_time?.as_secs());
        let family = children.iter().copied().chain([whole]);
        let now = family.filter_map(|it| Some((it.id.clone(), cpu_secs(it)?))).collect();
        let last = std::mem::replace(&mut self.last, now);
        let growth =
            |it: &Observation| Some(cpu_secs(it)? - last.get(&it.id)?).filter(|it| *it >= 0.0);
        let own_secs = growth(whole)
            .and_then(|all| children.iter().try_fold(all, |rest, it| Some(rest - growth(it)?)));
        let time = whole.reading.time;
        let length = time.zip(std::mem::replace(&mut self.read_at, time));
        let own_cpus = length.zip(own_secs).map(|((now, last), secs)| secs / now.secs_since(last));
        let own_cpus = own_cpus.filter(|cpus| cpus.is_finite()).map(|cpus| cpus.max(0.0));
        self.has_own_work |= own_cpus >= Some(LEAST_OWN_CPUS);
        let perf = whole.reading.perf.and_then(|all| {
            children.iter().filter_map(|child| child.reading.perf).try_fold(
                all,
                |mut rest, part| {
                    let less =
                        |all: Option<u64>, part| all?.checked_sub(part?).filter(|rest| *rest > 0);
                    rest.cycles = less(rest.cycles, part.cycles);
                    rest.instructions = less(rest.instructions, part.instructions);
                    rest.cache_misses = less(rest.cache_misses, part.cache_misses);
                    rest.cycles.or(rest.instructions).or(rest.cache_misses).map(|_| rest)
                },
            )
        });
        let cpu_time = time.zip(own_cpus).map(|(time, cpus)| self.own.advance(time, cpus));
        Reading { time, cpu_time, perf, ..Reading::default() }
    }
}
