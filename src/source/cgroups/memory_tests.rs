//! Who dies for memory under the default config, over fixture trees and in virtual time.

use super::*;
use crate::config::Config;
use crate::linux::fixture::Fixture;
use crate::linux::selection::lineage;
use crate::model::{Action, Event, NoticeKind};

const MIB: u64 = 1 << 20;
const GIB: u64 = 1 << 30;
const NOBODY: [&str; 0] = [];

/// A cgroup named `web` is production, and one whose name starts with `job` is revocable.
struct Node {
    fixture: Fixture,
    is_v2: bool,
    /// The cgroup that stalls, and the one whose limit is being hit.
    stalling: Option<&'static str>,
    hit: Option<&'static str>,
    events: Vec<Event>,
}

impl Node {
    /// On v1 the memory controller has a hierarchy of its own, here in the same directory.
    fn new(is_v2: bool, total: u64, available: u64) -> Self {
        let fixture = Fixture::new(true);
        if !is_v2 {
            fixture.mount(&["cgroup2 cgroup2 rw", "cgroup cgroup rw,memory"]);
        }
        let node = Self { fixture, is_v2, stalling: None, hit: None, events: Vec::new() };
        node.meminfo(total, available, "");
        node
    }

    fn meminfo(&self, total: u64, available: u64, more: &str) {
        let others = "MemFree Buffers Cached SwapCached Active Inactive SwapTotal SwapFree Dirty \
            Writeback Mapped Slab Committed_AS VmallocTotal VmallocUsed VmallocChunk";
        let sizes = others.split(' ').map(|key| (key, 0));
        let sizes = sizes.chain([("MemTotal", total), ("MemAvailable", available)]);
        let lines: Vec<_> =
            sizes.map(|(key, bytes)| format!("{key}: {} kB", bytes >> 10)).collect();
        self.fixture.set_proc("meminfo", &(lines.join("\n") + more));
    }

    /// Gives a cgroup processes, and memory of the kinds that v2 has names for.
    fn holds(&self, id: &str, kinds: &[(&str, u64)]) -> &Self {
        self.fixture.populate(id, 10);
        let of = |names: &[&str]| -> u64 {
            kinds.iter().filter(|(kind, _)| names.contains(kind)).map(|(_, bytes)| bytes).sum()
        };
        let all = of(&["anon", "shmem", "active_file", "slab_reclaimable", "hugetlb"]);
        let (usage, mut lines) = match self.is_v2 {
            true => {
                ("memory.current", [kinds, &[("inactive_file", 0), ("active_file", 0)]].concat())
            }
            false => (
                "memory.usage_in_bytes",
                vec![
                    ("total_rss", of(&["anon"])),
                    ("total_cache", of(&["shmem", "active_file"])),
                    ("total_shmem", of(&["shmem"])),
                    ("total_mapped_file", of(&["file_mapped"])),
                    ("total_active_file", of(&["active_file"])),
                    ("total_inactive_file", 0),
                ],
            ),
        };
        let lines: Vec<_> = lines.drain(..).map(|(key, bytes)| format!("{key} {bytes}")).collect();
        self.fixture.set(id, "memory.stat", &lines.join("\n"));
        self.fixture.set(id, usage, &all.to_string());
        self.count_hits(id, 0);
        self
    }

    fn uses(&self, id: &str, bytes: u64) -> &Self {
        self.holds(id, &[("anon", bytes)])
    }

    fn limit(&self, id: &str, bytes: u64) -> &Self {
        let file = if self.is_v2 { "memory.max" } else { "memory.limit_in_bytes" };
        self.fixture.set(id, file, &bytes.to_string());
        self
    }

    fn count_hits(&self, id: &str, hits: u64) {
        let events = format!("high 0\nmax {hits}");
        self.fixture.set(id, "memory.events.local", &events);
        lineage(id).for_each(|id| self.fixture.set(id, "memory.events", &events));
        self.fixture.set(id, "memory.failcnt", "0");
        self.fixture.set(id, "memory.memsw.failcnt", &hits.to_string());
    }

    /// Those that are killed within eight seconds, each once.
    fn kills(&mut self) -> Vec<String> {
        let stall = |second: u64| {
            let text = format!("some total={}", second * 400_000);
            self.stalling.inspect(|id| self.fixture.set(id, "memory.pressure", &text));
        };
        let mut source = CgroupSource::over(&self.fixture, &["**/web"], &["**/job*"]);
        let mut pipeline = Config::preset("default").unwrap().into_pipeline();
        self.events.clear();
        for second in 0..8 {
            stall(second);
            self.hit.inspect(|id| self.count_hits(id, 50 * second));
            source.clock.stopped_at = Some(Time::from_secs(100.0 + second as f64));
            // What a recording stores has to be enough.
            let stored = serde_json::to_string(&source.sample()).unwrap();
            let tick = pipeline.step(&serde_json::from_str(&stored).unwrap()).unwrap();
            self.events.extend_from_slice(tick.events());
        }
        let killed = self.events.iter().filter_map(|event| match event {
            Event::Correction(it) if it.action == Action::Kill => {
                Some(it.target.executor_id().into())
            }
            _ => None,
        });
        killed.collect::<BTreeSet<_>>().into_iter().collect()
    }

    fn has_contention(&self) -> bool {
        self.events.iter().any(|event| matches!(event, Event::Contention(_)))
    }
}

#[test]
fn small_jobs_that_together_hold_enough_die_up_to_the_budget() {
    let mut node = Node::new(true, 200 * GIB, GIB / 2);
    (0..40).for_each(|number| _ = node.uses(&format!("job-{number}"), 600 * MIB));
    assert_eq!(node.kills().len(), 5);
}

#[test]
fn jobs_that_together_hold_too_little_are_spared_and_that_is_said_once() {
    let mut node = Node::new(true, 200 * GIB, GIB / 2);
    (0..40).for_each(|number| _ = node.uses(&format!("job-{number}"), 10 * MIB));
    assert_eq!(node.kills(), NOBODY);
    let is_it =
        |event: &&Event| matches!(event, Event::Notice(it) if it.kind == NoticeKind::Unrelieved);
    assert_eq!(node.events.iter().filter(is_it).count(), 1);
}

#[test]
fn the_pool_of_huge_pages_is_no_part_of_what_can_be_available() {
    // 90 GiB, as newer and older kernels give it.
    for pool in ["\nHugetlb: 94371840 kB", "\nHugePages_Total: 90\nHugepagesize: 1048576 kB"] {
        let mut node = Node::new(true, 0, 0);
        node.uses("job", 2 * GIB).meminfo(100 * GIB, 3 * GIB, pool);
        assert!(node.kills().is_empty() && !node.has_contention());
        node.meminfo(100 * GIB, 400 * MIB, pool);
        assert_eq!(node.kills(), ["job"]);
    }
}

#[test]
fn the_cache_of_zfs_is_available_down_to_its_floor() {
    for (size, killed) in [(20 * GIB, &[][..]), (4 * GIB, &["job"])] {
        let mut node = Node::new(true, 32 * GIB, GIB);
        let stats = format!("name type data\nhdr_size 4 9\nc_min 4 {}\nsize 4 {size}", 4 * GIB);
        node.uses("job", 3 * GIB).fixture.set_proc("spl/kstat/zfs/arcstats", &stats);
        assert_eq!(node.kills(), killed);
    }
}

#[test]
fn memory_that_outlives_its_job_does_not_count_against_it() {
    for is_v2 in [true, false] {
        for kind in ["slab_reclaimable", "shmem", "hugetlb", "active_file"] {
            let mut node = Node::new(is_v2, 320 * MIB, 10 * MIB);
            node.uses("job-heap", 20 * MIB).holds("job-other", &[("anon", MIB), (kind, 60 * MIB)]);
            // The disk under the fixture stands in for a tmpfs that holds the files.
            let mounts = std::fs::read_to_string(node.fixture.proc().join("self/mountinfo"));
            let tmpfs = format!("2 0 0:2 / {} rw - tmpfs tmpfs rw", node.fixture.proc().display());
            node.fixture.set_proc("self/mountinfo", &(mounts.unwrap() + &tmpfs));
            assert_eq!(node.kills(), ["job-heap"], "{kind}, v2: {is_v2}");
        }
    }
}

#[test]
fn shared_memory_counts_if_it_is_mapped_or_is_a_memfd_on_none_of_the_hosts_mounts() {
    for is_v2 in [true, false] {
        for beside in [("anon", MIB), ("file_mapped", 6 * GIB)] {
            let mut node = Node::new(is_v2, 32 * GIB, GIB);
            node.uses("job-heap", 2 * GIB).holds("job-shared", &[beside, ("shmem", 6 * GIB)]);
            assert_eq!(node.kills(), ["job-shared"], "{beside:?}, v2: {is_v2}");
        }
    }
}

#[test]
fn a_stall_at_a_limit_that_holds_no_revocable_work_kills_nobody() {
    for is_v2 in [true, false] {
        for limited in ["prod", "prod/web", "prod/web/worker"] {
            let mut node = Node::new(is_v2, 32 * GIB, 5 * GIB);
            for id in ["prod", "prod/web", "prod/web/worker", "job"] {
                node.uses(id, 10 * GIB);
            }
            node.limit(limited, 10 * GIB);
            node.stalling = Some("prod/web");
            assert_eq!(node.kills(), ["job"], "while the limit is not reached, it is the node");
            node.hit = Some(limited);
            assert!(node.kills().is_empty() && !node.has_contention(), "{limited}, v2: {is_v2}");
        }
    }
}

/// A limit of 20 GiB over production and a small job, and a larger job outside it.
fn sharing(is_v2: bool, node_available: u64, held: &[(&str, u64)]) -> Node {
    let node = Node::new(is_v2, 100 * GIB, node_available);
    node.holds("pods", held).limit("pods", 20 * GIB);
    node.uses("pods/web", 8 * GIB).uses("pods/job", 2 * GIB).uses("job-outside", 9 * GIB);
    node
}

#[test]
fn a_shared_limit_that_is_nearly_used_up_kills_under_it_alone() {
    for is_v2 in [true, false] {
        let mut node = sharing(is_v2, 60 * GIB, &[("anon", 20 * GIB - 500 * MIB)]);
        assert_eq!(node.kills(), ["pods/job"], "v2: {is_v2}");
        let cached = [("anon", 10 * GIB), ("active_file", 5 * GIB), ("slab_reclaimable", 5 * GIB)];
        assert_eq!(sharing(is_v2, 60 * GIB, &cached).kills(), NOBODY, "v2: {is_v2}");
    }
}

#[test]
fn a_stall_is_answered_under_the_shared_limit_that_is_reached_and_else_on_the_node() {
    for is_v2 in [true, false] {
        for (node_available, hit, killed) in [
            (60, Some("pods"), "pods/job"),
            (15, Some("pods"), "pods/job"),
            (15, None, "job-outside"),
        ] {
            let held = [("anon", 17 * GIB), ("active_file", 3 * GIB)];
            let mut node = sharing(is_v2, node_available * GIB, &held);
            (node.stalling, node.hit) = (Some("pods/web"), hit);
            assert_eq!(node.kills(), [killed], "{node_available} GiB, {hit:?}, v2: {is_v2}");
        }
    }
}

#[test]
fn what_a_kill_frees_under_a_limit_counts_for_the_node_too() {
    let mut node = Node::new(true, 32 * GIB, GIB);
    node.uses("pods", 10 * GIB).limit("pods", 10 * GIB);
    node.uses("pods/web", 7 * GIB).uses("pods/job", 3 * GIB).uses("job-outside", 9 * GIB);
    assert_eq!(node.kills(), ["pods/job"]);
}

#[test]
fn revocable_work_inside_production_shares_its_limit() {
    let mut node = Node::new(true, 100 * GIB, 60 * GIB);
    node.uses("web", 9 * GIB).limit("web", 10 * GIB).uses("web/job", GIB);
    (node.stalling, node.hit) = (Some("web"), Some("web"));
    assert_eq!(node.kills(), ["web/job"]);
}

#[test]
fn a_limit_over_revocable_work_alone_is_left_to_the_kernel() {
    let mut node = Node::new(true, 100 * GIB, 60 * GIB);
    node.uses("web", GIB).uses("batch", 8 * GIB).limit("batch", 8 * GIB).uses("batch/job", 8 * GIB);
    (node.stalling, node.hit) = (Some("batch/job"), Some("batch"));
    assert!(node.kills().is_empty() && !node.has_contention());
}

#[test]
fn a_limit_that_is_set_later_is_known_by_the_next_sweep() {
    let node = Node::new(true, 100 * GIB, 60 * GIB);
    node.uses("pods", 2 * GIB).uses("pods/web", GIB).uses("pods/job", GIB);
    let mut source = CgroupSource::over(&node.fixture, &["*/web"], &["*/job"]);
    assert_eq!(source.sample().memory_limits, []);
    node.fixture.set("pods", "memory.high", &(3 * GIB).to_string());
    assert_eq!(source.sample().memory_limits[0].available.0, GIB);
}
