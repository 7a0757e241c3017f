use std::collections::BTreeSet;

use proptest::prelude::*;
use serde_json::json;

use super::*;
use crate::mesos::json;

fn parse(text: &str) -> Resources {
    text.parse().unwrap()
}

fn from_json(list: serde_json::Value) -> Result<Resources, String> {
    json::from_value(&list)
}

fn reservation(kind: ReservationKind, role: &str) -> Reservation {
    Reservation::new(kind, Role::new(role).unwrap())
}

fn value() -> impl Strategy<Value = (&'static str, Value)> {
    // Near both ends of the numbers, where an off-by-one would overflow.
    let number = || prop_oneof![0..12_u64, u64::MAX - 12..=u64::MAX];
    let ranges = prop::collection::vec((number(), 0..4_u64), 0..4).prop_map(|ranges| {
        ranges.into_iter().map(|(begin, more)| begin..=begin.saturating_add(more)).collect()
    });
    prop_oneof![
        (0..5000_u64).prop_map(|amount| ("cpus", Value::Scalar(Milli(amount)))),
        (0..1_000_000_000_000_u64).prop_map(|amount| ("mem", Value::Scalar(Milli(amount)))),
        ranges.prop_map(|ranges| ("ports", Value::Ranges(ranges))),
        prop::collection::btree_set("[a-d]", 0..3).prop_map(|items| ("tags", Value::Set(items))),
    ]
}

fn resources() -> impl Strategy<Value = Resources> {
    use ReservationKind::{Dynamic, Static};
    let entry = (value(), 0..5, any::<bool>()).prop_map(|((name, value), sort, is_allocated)| {
        let reservations = match sort {
            0 => vec![reservation(Static, "eng")],
            1 => vec![Reservation { principal: Some("ops".into()), ..reservation(Dynamic, "eng") }],
            2 => vec![reservation(Static, "eng"), reservation(Dynamic, "eng/web")],
            _ => Vec::new(),
        };
        let allocation = is_allocated.then(|| Role::new("eng/web").unwrap());
        Entry {
            key: Key { name: name.into(), revocable: sort == 3, reservations, allocation },
            value,
        }
    });
    prop::collection::vec(entry, 0..6).prop_map(Resources::from_iter)
}

/// Every port and tag, one by one.
fn members(resources: &Resources) -> BTreeSet<(Key, String)> {
    let each = resources.iter().flat_map(|Entry { key, value }| {
        let items: Vec<_> = match value {
            Value::Scalar(_) => Vec::new(),
            Value::Ranges(ranges) => ranges.iter().flatten().map(|port| port.to_string()).collect(),
            Value::Set(items) => items.iter().cloned().collect(),
        };
        items.into_iter().map(|item| (key.clone(), item))
    });
    each.collect()
}

proptest! {
    #[test]
    fn addition_commutes_and_associates(a in resources(), b in resources(), c in resources()) {
        prop_assert_eq!(a.clone() + &b, b.clone() + &a);
        prop_assert_eq!(a.clone() + &b + &c, a + &(b + &c));
    }

    #[test]
    fn a_sum_contains_its_parts_and_a_difference_lies_within(a in resources(), b in resources()) {
        prop_assert!((a.clone() + &b).contains(&b));
        prop_assert!(a.contains(&(a.clone() - &b)));
        prop_assert!((a.clone() - &a).is_empty());
    }

    #[test]
    fn what_is_taken_out_and_put_back_changes_nothing(a in resources(), b in resources()) {
        let whole = a + &b;
        prop_assert_eq!(whole.clone() - &b + &b, whole);
    }

    #[test]
    fn to_contain_is_to_leave_nothing_over(a in resources(), b in resources()) {
        prop_assert_eq!(a.contains(&b), (b - &a).is_empty());
    }

    #[test]
    fn ranges_and_sets_behave_as_sets(a in resources(), b in resources()) {
        prop_assert_eq!(members(&(a.clone() + &b)), &members(&a) | &members(&b));
        prop_assert_eq!(members(&(a.clone() - &b)), &members(&a) - &members(&b));
    }

    #[test]
    fn scalars_add_up_exactly(a in resources(), b in resources()) {
        let mut sum = a.quantities();
        sum += &b.quantities();
        prop_assert_eq!((a + &b).quantities(), sum);
    }

    #[test]
    fn each_json_form_reads_back(a in resources()) {
        for form in [Form::Legacy, Form::Refined, Form::Both] {
            prop_assert_eq!(json::decode(&json::encode(&a.to_wire(form))), Ok(a.clone()));
        }
    }

    #[test]
    fn text_reads_back(a in resources()) {
        let plain = a.unallocated().filter(|key| !key.revocable && !key.is_dynamically_reserved());
        prop_assert_eq!(plain.to_string().parse(), Ok(plain));
    }

    #[test]
    fn whatever_text_parses_also_prints(text in "[a-c(){}\\[\\]:;,.0-9 *-]{0,24}") {
        if let Ok(resources) = text.parse::<Resources>() {
            prop_assert_eq!(resources.to_string().parse(), Ok(resources));
        }
    }
}

#[test]
fn tenths_do_not_drift() {
    let tenth = parse("cpus:0.1");
    assert_eq!(std::iter::repeat_n(&tenth, 30).sum::<Resources>(), parse("cpus:3"));
    assert_eq!(parse("cpus:1.0005"), parse("cpus:1.001"));
}

#[test]
fn text_ignores_spaces_and_merges_ranges() {
    let resources = parse(" cpus (web) : 2 ; cpus(*):1; ports:[5-9, 1-2,3-4]; tags:{b, a};");
    assert_eq!(resources.to_string(), "cpus:1;cpus(web):2;ports:[1-9];tags:{a,b}");
    assert_eq!(parse(r#"[{"name":"cpus","type":"SCALAR","scalar":{"value":2}}]"#), parse("cpus:2"));
}

#[test]
fn bad_text_is_refused_with_its_entry() {
    for (text, cause) in [
        ("cpus:2,mem:4", "NAME:VALUE"),
        ("cpus:1;mem:4GB", "in 'mem:4GB'"),
        ("cpus:-1", "not between"),
        ("cpus:nan", "not between"),
        ("cpus:0.0001", "too small"),
        ("ports:[9-1]", "rising range"),
        ("cpus(a b):1", "not a role"),
        ("x:1;x:[1-2]", "more than one"),
        ("x(a):1;x(b):1;x(c):{y}", "more than one"),
        ("cpus:1e12;cpus:1", "not between"),
        (&format!("{}:1", "x".repeat(256)), "1 to 255 bytes"),
    ] {
        let error = text.parse::<Resources>().unwrap_err().to_string();
        assert!(error.contains(cause), "{text}: {error}");
    }
}

#[test]
fn the_two_json_forms_are_those_of_mesos() {
    let legacy = json!([{"name": "cpus", "type": "SCALAR", "scalar": {"value": 2.0},
        "role": "r", "reservation": {"principal": "p"}}]);
    let refined = json!([{"name": "cpus", "type": "SCALAR", "scalar": {"value": 2.0},
        "reservations": [{"type": "DYNAMIC", "role": "r", "principal": "p"}]}]);
    let resources = from_json(legacy.clone()).unwrap();
    assert_eq!(json!(resources.to_wire(Form::Legacy)), legacy);
    assert_eq!(json!(resources.to_wire(Form::Refined)), refined);
    assert_eq!(json!(parse("cpus:1").to_wire(Form::Legacy))[0]["role"], "*");
}

#[test]
fn json_that_contradicts_itself_is_refused() {
    for (more, cause) in [
        (json!({"role": "a", "reservations": [{"type": "STATIC", "role": "b"}]}), "disagree"),
        (json!({"role": "a", "reservation": {}, "revocable": {}}), "revocable"),
        (json!({"reservation": {}}), "'*'"),
        (json!({"type": "RANGES"}), "its type names"),
        (json!({"disk": {"persistence": {"id": "x"}}}), "not supported"),
    ] {
        let mut resource = json!({"name": "cpus", "type": "SCALAR", "scalar": {"value": 2}});
        resource.as_object_mut().unwrap().extend(more.as_object().unwrap().clone());
        let error = from_json(json!([resource])).unwrap_err();
        assert!(error.contains(cause), "{more}: {error}");
    }
}

#[test]
fn a_reservation_that_is_taken_in_the_legacy_form_can_be_stored_and_read_back() {
    let with_principal = |length| {
        from_json(json!([{"name": "cpus", "type": "SCALAR", "scalar": {"value": 2},
            "role": "web", "reservation": {"principal": "p".repeat(length)}}]))
    };
    let largest = (900..1100).filter_map(|length| with_principal(length).ok()).next_back().unwrap();
    assert_eq!(from_json(json!(largest)), Ok(largest));
}

#[test]
fn the_summary_merges_roles_and_sets_revocable_apart() {
    let spare = parse("cpus:4").map(|key| key.revocable = true);
    let summary = (parse("cpus:1;cpus(web):1;ports:[1-2,5-9]") + &spare).summary();
    let expected = json!({"cpus": 2.0, "gpus": 0.0, "mem": 0.0, "disk": 0.0,
        "ports": "[1-2, 5-9]", "cpus_revocable": 4.0});
    assert_eq!(json!(summary), expected);
}
