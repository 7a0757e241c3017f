//! What a task needs, and how to cut that out of an offer.

use std::fmt;
use std::slice;

use crate::mesos::{Entry, Milli, Offer, Resources, Value};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Need {
    pub(crate) cpus: Milli,
    /// Whether the cpus are revocable. Nothing else ever is.
    pub(crate) revocable: bool,
    /// In MiB.
    pub(crate) mem: Milli,
    pub(crate) ports: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Kind {
    Cpus,
    RevocableCpus,
    Mem,
    Ports,
}

/// The first thing that an offer has too little of. The greater of two came nearer to fitting.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Shortfall {
    pub(super) kind: Kind,
    offered: Milli,
    needed: Milli,
}

impl fmt::Display for Shortfall {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let unit = match self.kind {
            Kind::Cpus => "cpus",
            Kind::RevocableCpus => "revocable cpus",
            Kind::Mem => "MiB of mem",
            Kind::Ports => "ports",
        };
        write!(f, "it needs {} {unit}, and the nearest offer had {}", self.needed, self.offered)
    }
}

/// What an offer holds, without the volumes and other kinds that no task of ours can use.
pub(super) fn usable(offer: &Offer) -> Resources {
    let each = offer.resources.iter().map(slice::from_ref).flat_map(Resources::from_wire);
    each.fold(Resources::default(), |sum, one| sum + &one)
}

/// The entries of one kind, with reserved ones first, since no other role can use those.
fn entries(resources: &Resources, kind: Kind) -> impl Iterator<Item = &Entry> {
    let name = match kind {
        Kind::Cpus | Kind::RevocableCpus => "cpus",
        Kind::Mem => "mem",
        Kind::Ports => "ports",
    };
    resources.iter().rev().filter(move |Entry { key, .. }| {
        &*key.name == name && key.revocable == (kind == Kind::RevocableCpus)
    })
}

fn ports_of(entry: &Entry) -> impl Iterator<Item = u64> {
    let ranges = if let Value::Ranges(ranges) = &entry.value { Some(ranges.iter()) } else { None };
    ranges.into_iter().flatten().flatten()
}

pub(super) fn ports(resources: &Resources) -> impl Iterator<Item = u64> {
    entries(resources, Kind::Ports).flat_map(ports_of)
}

pub(super) fn amount(resources: &Resources, kind: Kind) -> Milli {
    entries(resources, kind).filter_map(|entry| entry.value.as_scalar()).sum()
}

impl Kind {
    pub(super) fn cpus(revocable: bool) -> Self {
        if revocable { Self::RevocableCpus } else { Self::Cpus }
    }
}

impl Need {
    fn scalars(&self) -> [(Kind, Milli); 2] {
        [(Kind::cpus(self.revocable), self.cpus), (Kind::Mem, self.mem)]
    }

    pub(crate) fn check(&self, offered: &Resources) -> Result<(), Shortfall> {
        let compare = |kind, offered, needed| {
            if offered < needed { Err(Shortfall { kind, offered, needed }) } else { Ok(()) }
        };
        for (kind, needed) in self.scalars() {
            compare(kind, amount(offered, kind), needed)?;
        }
        let found = ports(offered).take(self.ports as usize).count() as u64;
        compare(Kind::Ports, Milli(found * 1000), Milli(u64::from(self.ports) * 1000))
    }

    /// Takes its share out of `left`, under the very reservations that were offered.
    pub(super) fn carve(&self, left: &mut Resources) -> Result<Resources, Shortfall> {
        self.check(left)?;
        let mut parts = Vec::new();
        for (kind, mut missing) in self.scalars() {
            for Entry { key, value } in entries(left, kind) {
                let part = value.as_scalar().unwrap_or_default().min(missing);
                missing -= part;
                parts.push(Entry { key: key.clone(), value: Value::Scalar(part) });
            }
        }
        let each_port = entries(left, Kind::Ports)
            .flat_map(|entry| ports_of(entry).map(move |port| (&entry.key, port)));
        parts.extend(each_port.take(self.ports as usize).map(|(key, port)| Entry {
            key: key.clone(),
            value: Value::Ranges([port..=port].into_iter().collect()),
        }));
        let share = parts.into_iter().collect();
        *left -= &share;
        Ok(share)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::cluster::framework::testing::{offer, resources};
    use crate::mesos::{Form, json};

    const NEED: Need = Need { cpus: Milli(1500), revocable: false, mem: Milli(64_000), ports: 2 };

    #[test]
    fn reserved_resources_go_first_in_either_form() {
        let whole = resources("cpus:2;cpus(web):1;mem:100;ports:[1-9];ports(web):[80-80];slack:4");
        for form in [Form::Legacy, Form::Refined, Form::Both] {
            let mut left = usable(&Offer { resources: whole.to_wire(form), ..offer("o", "a", "") });
            let share = NEED.carve(&mut left).unwrap();
            assert_eq!(
                share,
                resources("cpus:0.5;cpus(web):1;mem:64;ports:[1-1];ports(web):[80-80]")
            );
            assert_eq!(left + &share, whole);
        }
    }

    #[test]
    fn neither_class_of_cpus_stands_in_for_the_other() {
        let why = |need: Need, text| need.check(&resources(text)).unwrap_err().to_string();
        assert_eq!(why(NEED, "cpus:1;slack:8"), "it needs 1.5 cpus, and the nearest offer had 1");
        assert_eq!(
            why(Need { revocable: true, ..NEED }, "cpus:8"),
            "it needs 1.5 revocable cpus, and the nearest offer had 0"
        );
        assert_eq!(
            why(NEED, "cpus:2;mem:64;ports:[5-5]"),
            "it needs 2 ports, and the nearest offer had 1"
        );
    }

    #[test]
    fn a_volume_does_not_spoil_the_rest_of_its_offer() {
        let mut offer = offer("o", "a", "cpus:1");
        let volume = br#"{"name":"disk","type":"SCALAR","scalar":{"value":1},"disk":{}}"#;
        offer.resources.push(json::decode(volume).unwrap());
        assert_eq!(usable(&offer), resources("cpus:1"));
    }
}
