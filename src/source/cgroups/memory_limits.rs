//! The memory limits above executors. One that production shares with revocable work is a place where
//! a kill can help. Any other is as good as production's own.

use std::collections::BTreeMap;

use super::CgroupSource;
use super::member::{Member, Members};
use super::memory::{Unreclaimable, limit, local_hits};
use crate::linux::selection::is_within;
use crate::linux::{Controller, Dir, Host};
use crate::model::{Bytes, MemoryLimit, Sample};

/// Adds the shared limits to a sweep that has its readings, and the hits of the others to those.
pub(super) fn read(host: &Host, members: &Members, sample: &mut Sample) {
    let Some(hierarchy) = host.holding(Controller::Memory).map(|it| &host.hierarchies[it]) else {
        return;
    };
    let is_v2 = hierarchy.is_v2();
    let with_files =
        || members.iter().filter_map(|it| Some((it, it.reader.memory_files.as_ref()?)));
    let mut shared = BTreeMap::<&Dir, Vec<&Member>>::new();
    for (member, files) in with_files().filter(|(member, _)| !member.is_production()) {
        files.limited_above.iter().for_each(|dir| shared.entry(dir).or_default().push(member));
    }
    for (member, files) in with_files().filter(|(member, _)| member.is_production()) {
        // Revocable work can lie inside production.
        for dir in files.limited_above.iter().chain([&files.dir]) {
            shared.get_mut(dir).into_iter().for_each(|under| under.push(member));
        }
    }
    shared.retain(|_, under| under.iter().any(|member| member.is_production()));

    let mut hits = BTreeMap::new();
    for reading in &mut sample.readings {
        let production = members.at(reading.slot).filter(|member| member.is_production());
        let Some(files) = production.and_then(|it| it.reader.memory_files.as_ref()) else {
            continue;
        };
        let own = reading.memory_limit_hits.filter(|_| !shared.contains_key(&files.dir));
        let above = files.limited_above.iter().filter(|dir| !shared.contains_key(dir));
        let above =
            above.filter_map(|dir| *hits.entry(dir).or_insert_with(|| local_hits(dir, is_v2)));
        reading.memory_limit_hits = above.chain(own).reduce(u64::saturating_add);
    }

    sample.memory_limits.extend(shared.into_iter().filter_map(|(dir, under)| {
        let size = limit(dir, is_v2)?;
        let id = dir.path.strip_prefix(&hierarchy.top).ok()?.to_string_lossy();
        Some(MemoryLimit {
            cgroup: format!("/{id}"),
            size: Bytes(size),
            available: Bytes(size.saturating_sub(Unreclaimable::read(dir, is_v2)?.all)),
            hits: local_hits(dir, is_v2),
            executors: under.iter().map(|member| member.slot).collect(),
        })
    }));
}

impl CgroupSource {
    /// Gives the limit on the memory of the cgroup `id`, and what is held there. The sample gains that
    /// limit, even if no production executor is under it.
    pub(crate) fn read_pool(
        &self,
        id: &str,
        sample: &mut Sample,
    ) -> Option<(Option<Bytes>, Bytes)> {
        let hierarchy = self.host.hierarchies.get(self.host.holding(Controller::Memory)?)?;
        let (dir, is_v2) = (Dir::at(hierarchy.mount.join(id)).ok()?, hierarchy.is_v2());
        let (size, used) = (limit(&dir, is_v2), Unreclaimable::read(&dir, is_v2)?.all);
        let cgroup = format!("/{}", dir.path.strip_prefix(&hierarchy.top).ok()?.display());
        let limits = &mut sample.memory_limits;
        if let Some(size) = size.filter(|_| limits.iter().all(|it| it.cgroup != cgroup)) {
            let under = self.members.iter().filter(|member| is_within(&member.cgroup.id, id));
            let outer = limits.iter().rposition(|it| is_within(&cgroup, &it.cgroup));
            let pool = MemoryLimit {
                cgroup,
                size: Bytes(size),
                available: Bytes(size.saturating_sub(used)),
                hits: local_hits(&dir, is_v2),
                executors: under.map(|member| member.slot).collect(),
            };
            limits.insert(outer.map_or(0, |place| place + 1), pool);
        }
        Some((size.map(Bytes), Bytes(used)))
    }
}
