//! Reads a cgroup's memory files.

use crate::linux::{Controller, DescriptorBudget, Dir, Host, HotFile, parse};
use crate::model::Bytes;

/// Cgroup v1 shows no limit as a number near 2^63.
const UNLIMITED: u64 = 1 << 62;
/// Less shared memory than this is not worth a look at every mount.
const NEGLIGIBLE: u64 = 16 << 20;
/// Cgroup v1 counts a hit only at the cgroup whose limit it was. It tries the limit on memory and
/// swap together first, so where the two are equal only that one counts any.
const V1_HITS: [&str; 2] = ["memory.failcnt", "memory.memsw.failcnt"];

/// What a cgroup and all below it hold, apart from what the kernel reclaims on demand.
pub(super) struct Unreclaimable {
    pub(super) all: u64,
    /// From the pool, to which they return.
    huge_pages: u64,
    /// Shared memory that no process maps: tmpfs files, and memfds.
    unmapped: u64,
    /// What is not counted, of files.
    page_cache: u64,
}

impl Unreclaimable {
    /// From `memory.stat`, and on v2 from `memory.current`. That of v1 has kernel memory in it, with
    /// no word of how much can be reclaimed, which is most of it.
    fn parse(stat: &str, current: Option<u64>, is_v2: bool) -> Option<Self> {
        let sum =
            |parts: &[Option<u64>]| parts.iter().flatten().fold(0, |a, b| b.saturating_add(a));
        let (all, shared, mapped, huge, page_cache) = if is_v2 {
            let keys = [
                "active_file",
                "inactive_file",
                "slab_reclaimable",
                "shmem",
                "file_mapped",
                "hugetlb",
            ];
            let [active, inactive, slab, shared, mapped, huge] = parse::fields(stat, keys);
            let reclaimable = sum(&[Some(active?), Some(inactive?), slab]);
            (current?.saturating_sub(reclaimable), shared, mapped, huge, sum(&[active, inactive]))
        } else {
            let keys = [
                "total_rss",
                "total_cache",
                "total_active_file",
                "total_inactive_file",
                "total_shmem",
                "total_mapped_file",
            ];
            let [anonymous, cache, active, inactive, shared, mapped] = parse::fields(stat, keys);
            let pinned = sum(&[cache]).saturating_sub(active?.saturating_add(inactive?));
            (
                anonymous?.saturating_add(pinned.max(sum(&[shared]))),
                shared,
                mapped,
                None,
                sum(&[active, inactive]),
            )
        };
        let unmapped = sum(&[shared]).saturating_sub(sum(&[mapped]));
        Some(Self { all, huge_pages: sum(&[huge]), unmapped, page_cache })
    }

    pub(super) fn read(dir: &Dir, is_v2: bool) -> Option<Self> {
        let current = is_v2.then(|| dir.number("memory.current")).flatten();
        Self::parse(&dir.read("memory.stat").ok()?, current, is_v2)
    }
}

/// What a cgroup cannot give back at once: all that is unreclaimable, and pages that have yet to be written.
pub(crate) fn beyond_reclaim(dir: &Dir, is_v2: bool) -> Option<u64> {
    let keys =
        if is_v2 { ["file_dirty", "file_writeback"] } else { ["total_dirty", "total_writeback"] };
    let unwritten = parse::fields(&dir.read("memory.stat").ok()?, keys).into_iter().flatten();
    Some(unwritten.fold(Unreclaimable::read(dir, is_v2)?.all, u64::saturating_add))
}

#[derive(Default)]
pub(super) struct MemoryUse {
    pub(super) freed_by_death: Option<Bytes>,
    pub(super) page_cache: Option<Bytes>,
    pub(super) refaulted: Option<Bytes>,
}

/// The use at which the kernel begins to reclaim from a cgroup, if there is one.
pub(super) fn limit(dir: &Dir, is_v2: bool) -> Option<u64> {
    let files: &[_] =
        if is_v2 { &["memory.max", "memory.high"] } else { &["memory.limit_in_bytes"] };
    files
        .iter()
        .filter_map(|file| dir.number(file))
        .filter(|size| (1..UNLIMITED).contains(size))
        .min()
}

/// The times that a cgroup's own limit was reached, and not that of one below it.
pub(super) fn local_hits(dir: &Dir, is_v2: bool) -> Option<u64> {
    if !is_v2 {
        return V1_HITS.iter().filter_map(|file| dir.number(file)).reduce(u64::saturating_add);
    }
    // Before Linux 5.2 there is only the second, and it leaves out the cgroups below.
    hits_in(&dir.read("memory.events.local").or_else(|_| dir.read("memory.events")).ok()?)
}

fn hits_in(events: &str) -> Option<u64> {
    let [high, max] = parse::fields(events, ["high", "max"]);
    Some(high?.saturating_add(max?))
}

/// One executor's.
#[derive(Debug)]
pub(super) struct MemoryFiles {
    pub(super) dir: Dir,
    pub(super) is_v2: bool,
    /// The cgroups above it that have a limit.
    pub(super) limited_above: Vec<Dir>,
    current: HotFile,
    stat: HotFile,
    /// Those that count the hits of its own limit, and of any below it.
    hits: Vec<HotFile>,
}

impl MemoryFiles {
    pub(super) fn new((dir, is_v2): (&Dir, bool)) -> Self {
        let [current, stat] =
            ["memory.current", "memory.stat"].map(|file| HotFile::modest(dir.path.clone(), file));
        Self { dir: dir.clone(), is_v2, limited_above: Vec::new(), current, stat, hits: Vec::new() }
    }

    pub(super) fn find_limits(&mut self, host: &Host) {
        let Some(hierarchy) = host.holding(Controller::Memory) else { return };
        let is_limited = |dir: &Dir| limit(dir, self.is_v2).is_some();
        let above = self.dir.ancestors(&host.hierarchies[hierarchy].top);
        self.limited_above = above.filter(is_limited).collect();
        self.hits.clear();
        if self.is_v2 {
            return self.hits.push(HotFile::modest(self.dir.path.clone(), "memory.events"));
        }
        let below = self.dir.subtree().unwrap_or_default().into_iter().skip(1).filter(is_limited);
        for dir in below.chain([self.dir.clone()]) {
            let files = V1_HITS.into_iter().filter(|file| dir.has(file));
            self.hits.extend(files.map(|file| HotFile::modest(dir.path.clone(), file)));
        }
    }

    pub(super) fn read(&mut self, host: &Host, budget: &DescriptorBudget) -> MemoryUse {
        let current = self.is_v2.then(|| parse::number(self.current.read(budget, &mut [0; 32])?));
        let mut buffer = [0; 8192];
        let stat = self.stat.read(budget, &mut buffer).unwrap_or_default();
        let Some(held) = Unreclaimable::parse(stat, current.flatten(), self.is_v2) else {
            return MemoryUse::default();
        };
        // A memfd, or a file on a container's own tmpfs, goes with its job. Only the host's stay.
        let on_host = (held.unmapped > NEGLIGIBLE).then(|| host.tmpfs_bytes()).flatten();
        let files = held.unmapped.min(on_host.unwrap_or(u64::MAX));
        let key =
            if self.is_v2 { "workingset_refault_file" } else { "total_workingset_refault_file" };
        // Before Linux 5.9 only files were counted, under a shorter name.
        let pages = parse::field(stat, key).or_else(|| parse::field(stat, "workingset_refault"));
        MemoryUse {
            freed_by_death: Some(Bytes(
                held.all.saturating_sub(held.huge_pages).saturating_sub(files),
            )),
            page_cache: Some(Bytes(held.page_cache)),
            refaulted: pages.map(|pages| Bytes(pages.saturating_mul(procfs::page_size()))),
        }
    }

    pub(super) fn limit_hits(&mut self, budget: &DescriptorBudget) -> Option<u64> {
        let parse = if self.is_v2 { hits_in } else { parse::number };
        let counts =
            self.hits.iter_mut().filter_map(|file| parse(file.read(budget, &mut [0; 512])?));
        counts.reduce(u64::saturating_add)
    }
}
