//! The node in the forms that Mesos writes, one sample to a line.

use std::fs::File;
use std::io::{BufWriter, Write};
use std::path::Path;

use crate::node::{Executor, Node};

#[derive(Clone, Copy)]
pub(crate) enum Shape {
    /// `ResourceUsage`, with all that an agent puts into it.
    Snapshots,
    /// The same with only what is read, so that there is nothing to skip.
    LeanSnapshots,
    /// Replies to `/containers`, and one to `/state` whenever a task has started.
    Captures,
}

impl Shape {
    pub(crate) const ALL: [Shape; 3] = [Shape::Snapshots, Shape::LeanSnapshots, Shape::Captures];

    pub(crate) fn name(self) -> &'static str {
        match self {
            Shape::Snapshots => "snapshots",
            Shape::LeanSnapshots => "lean snapshots",
            Shape::Captures => "captures",
        }
    }

    /// Writes at least so many bytes, and gives the number of samples.
    pub(crate) fn write(self, path: &Path, executors: usize, bytes: usize) -> anyhow::Result<u32> {
        let (mut file, mut node) = (BufWriter::new(File::create(path)?), Node::new(executors));
        let mut written = 0;
        while written < bytes {
            node.advance();
            let lines = match self {
                Shape::Snapshots => snapshot(&node, usage),
                Shape::LeanSnapshots => snapshot(&node, lean_usage),
                Shape::Captures if node.has_newcomer => state(&node) + &containers(&node),
                Shape::Captures => containers(&node),
            };
            file.write_all(lines.as_bytes())?;
            written += lines.len();
        }
        file.flush()?;
        Ok(node.second)
    }
}

fn list(node: &Node, item: fn(&Executor) -> String) -> String {
    node.executors.iter().map(item).collect::<Vec<_>>().join(",")
}

fn scalar(name: &str, value: f64, is_revocable: bool) -> String {
    let revocable = if is_revocable { r#","revocable":{}"# } else { "" };
    format!(
        r#"{{"name":"{name}","type":"SCALAR","scalar":{{"value":{value}}},"role":"*"{revocable}}}"#
    )
}

fn snapshot(node: &Node, usage: fn(&Executor) -> String) -> String {
    let (cpus, mem) = (scalar("cpus", node.cpus() as f64, false), scalar("mem", 1e6, false));
    format!("{{\"executors\":[{}],\"total\":[{cpus},{mem}]}}\n", list(node, usage))
}

fn usage(it: &Executor) -> String {
    let Executor { id, name, framework, container, .. } = it;
    let own = [scalar("cpus", 0.1, false), scalar("mem", 32.0, false)].join(",");
    let allocated = [
        scalar("cpus", it.cpus, it.is_revocable),
        scalar("mem", 2560.0, false),
        scalar("disk", 1024.0, false),
        r#"{"name":"ports","type":"RANGES","ranges":{"range":[{"begin":31000,"end":31001}]},"role":"*"}"#.into(),
    ];
    let info = format!(
        r#"{{"executor_id":{{"value":"{id}"}},"framework_id":{{"value":"{framework}"}},"command":{{"shell":false,"value":"\/usr\/libexec\/mesos\/mesos-executor","arguments":["mesos-executor","--launcher_dir=\/usr\/libexec\/mesos"]}},"resources":[{own}],"name":"Command Executor (Task: {id}) (Command: sh -c '.\/{name}')","source":"{id}"}}"#
    );
    format!(
        r#"{{"executor_info":{info},"allocated":[{}],"statistics":{},"container_id":{{"value":"{container}"}}}}"#,
        allocated.join(","),
        statistics(it)
    )
}

fn lean_usage(it: &Executor) -> String {
    let Executor { name, cpus, timestamp, user_secs, system_secs, cycles, instructions, .. } = it;
    let allocated = scalar("cpus", it.cpus, it.is_revocable);
    format!(
        r#"{{"executor_info":{{"executor_id":{{"value":"{name}"}},"framework_id":{{"value":"fw"}}}},"allocated":[{allocated}],"statistics":{{"timestamp":{timestamp:.5},"cpus_limit":{cpus},"cpus_user_time_secs":{user_secs:.2},"cpus_system_time_secs":{system_secs:.2},"perf":{{"timestamp":{timestamp:.5},"duration":1,"cycles":{cycles},"instructions":{instructions}}}}}}}"#
    )
}

fn statistics(it: &Executor) -> String {
    let Executor { cpus, timestamp, user_secs, system_secs, throttled_secs, periods, rss, .. } = it;
    let Executor { cycles, instructions, .. } = it;
    let (throttled, cache, total) = (periods / 200, rss / 64, rss + rss / 64);
    let (misses, references) = (instructions / 900, instructions / 70);
    format!(
        r#"{{"cpus_limit":{cpus},"cpus_nr_periods":{periods},"cpus_nr_throttled":{throttled},"cpus_system_time_secs":{system_secs:.2},"cpus_throttled_time_secs":{throttled_secs:.9},"cpus_user_time_secs":{user_secs:.2},"mem_anon_bytes":{rss},"mem_cache_bytes":{cache},"mem_critical_pressure_counter":0,"mem_file_bytes":{cache},"mem_limit_bytes":2684354560,"mem_low_pressure_counter":0,"mem_mapped_file_bytes":290816,"mem_medium_pressure_counter":0,"mem_rss_bytes":{rss},"mem_swap_bytes":0,"mem_total_bytes":{total},"mem_unevictable_bytes":0,"perf":{{"cache_misses":{misses},"cache_references":{references},"cycles":{cycles},"duration":1.0,"instructions":{instructions},"timestamp":{timestamp:.5}}},"timestamp":{timestamp:.5}}}"#
    )
}

fn containers(node: &Node) -> String {
    let container = |it: &Executor| {
        let Executor { id, name, framework, container, .. } = it;
        format!(
            r#"{{"container_id":"{container}","executor_id":"{id}","executor_name":"Command Executor (Task: {id}) (Command: sh -c '.\/{name}')","framework_id":"{framework}","source":"{id}","statistics":{},"status":{{"executor_pid":5725}}}}"#,
            statistics(it)
        )
    };
    format!("[{}]\n", list(node, container))
}

fn state(node: &Node) -> String {
    let framework = |it: &Executor| {
        let Executor { id, name, framework, container, cpus, .. } = it;
        let key = if it.is_revocable { "cpus_revocable" } else { "cpus" };
        let resources =
            format!(r#"{{"{key}":{cpus},"disk":1024,"mem":2560,"ports":"[31000-31001]"}}"#);
        let task = format!(
            r#"{{"id":"{id}","name":"{name}","framework_id":"{framework}","state":"TASK_RUNNING","resources":{resources},"statuses":[{{"state":"TASK_RUNNING","timestamp":1700000000.5}}]}}"#
        );
        format!(
            r#"{{"id":"{framework}","executors":[{{"id":"{id}","source":"{id}","container":"{container}","directory":"\/var\/lib\/mesos\/frameworks\/{framework}\/executors\/{id}\/runs\/{container}","resources":{resources},"tasks":[{task}]}}]}}"#
        )
    };
    format!(
        "{{\"resources\":{{\"cpus\":{}}},\"frameworks\":[{}]}}\n",
        node.cpus(),
        list(node, framework)
    )
}
