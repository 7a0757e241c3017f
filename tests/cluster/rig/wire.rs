//! Mesos's JSON, written and read without the product's types.

use serde_json::{Value, json};

pub(crate) fn call(kind: &str, payload: Value) -> Value {
    json!({"type": kind, kind.to_lowercase(): payload})
}

pub(crate) fn id(value: &str) -> Value {
    json!({"value": value})
}

/// `base` with the keys of `more`.
pub(crate) fn with(mut base: Value, more: Value) -> Value {
    base.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
    base
}

pub(crate) fn capabilities(names: &[&str]) -> Value {
    names.iter().map(|name| json!({"type": name})).collect()
}

pub(crate) fn scalar(name: &str, value: f64) -> Value {
    json!({"name": name, "type": "SCALAR", "scalar": {"value": value}})
}

pub(crate) fn reserved_cpus(role: &str, cpus: f64) -> Value {
    with(scalar("cpus", cpus), json!({"reservations": [{"type": "DYNAMIC", "role": role}]}))
}

/// A shell command with half a CPU, for the agent of `offer`.
pub(crate) fn task(offer: &Value, name: &str, command: &str) -> Value {
    json!({
        "name": name,
        "task_id": id(name),
        "agent_id": offer["agent_id"],
        "resources": [scalar("cpus", 0.5), scalar("mem", 128.0)],
        "command": {"value": command},
    })
}

/// A maintenance schedule of one window, far in the future.
pub(crate) fn schedule(machine: &Value) -> Value {
    let unavailability = json!({"start": {"nanoseconds": 4_000_000_000_000_000_000_u64}});
    json!({"schedule": {"windows": [{"machine_ids": [machine], "unavailability": unavailability}]}})
}

/// An empty list may be left out.
pub(crate) fn list(value: &Value) -> &[Value] {
    if value.is_null() { &[] } else { value.as_array().expect("a list") }
}

#[track_caller]
pub(crate) fn only(value: &Value) -> &Value {
    let [item] = list(value) else { panic!("not a list of one: {value}") };
    item
}

#[track_caller]
pub(crate) fn text(value: &Value) -> &str {
    value.as_str().expect("a string")
}

/// The sum of the scalars of that name that are not revocable.
pub(crate) fn amount(resources: &Value, name: &str) -> f64 {
    let named = list(resources).iter().filter(|it| it["name"] == name && it["revocable"].is_null());
    named.map(|resource| resource["scalar"]["value"].as_f64().unwrap()).sum()
}
