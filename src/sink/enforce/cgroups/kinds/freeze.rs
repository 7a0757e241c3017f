//! A freeze: the cgroup does not run.

use super::super::kind::{FileLimit, Key, Kind, Knob, Owners, Placed, Placing};
use crate::linux::survey::{Finding, Survey, found};
use crate::linux::{Cgroup, Controller, Dir, FileError, Host, parse};
use crate::model::Action;

const V2: &str = "cgroup.freeze";
const V1: &str = "freezer.state";

pub(in super::super) struct Freeze;

impl Freeze {
    pub(in super::super) fn key(host: &Host, cgroup: &Cgroup) -> Option<Key> {
        let v2 = cgroup.dir(host.v2()).filter(|dir| dir.has(V2)).map(|dir| (dir, V2));
        let (dir, file) = v2.or_else(|| Some((cgroup.dir(host.v1(Controller::Freezer))?, V1)))?;
        Some((dir.clone(), Knob { kind: &Freeze, file }))
    }
}

impl Kind for Freeze {
    fn name(&self) -> &'static str {
        Action::Freeze.verb()
    }

    fn rank(&self) -> u8 {
        0
    }

    fn files(&self) -> &'static [&'static str] {
        &[V2, V1]
    }

    fn probe(&self, survey: &Survey<'_>) -> Finding {
        let (v2, v1) = (survey.host.v2(), survey.host.v1(Controller::Freezer));
        if survey.has(v2, V2, (5, 2)) {
            return survey.writable(v2, Ok("cgroup.freeze on cgroup v2".into()));
        }
        let remedy = "mount cgroup2 on Linux 5.2 or later, or the freezer controller";
        let how = v1.map(|_| "freezer.state on cgroup v1");
        survey.writable(v1, found(how, "no hierarchy has a freezer", remedy))
    }

    fn place(&self, action: Action, cgroup: &Cgroup, placing: &mut Placing<'_>) -> Placed {
        let key = Self::key(placing.host, cgroup)
            .ok_or("it has no process in a hierarchy with a freezer")?;
        Ok(vec![(key, action.into())])
    }

    fn value(
        &self,
        (_, knob): &Key,
        _: FileLimit,
        owners: Owners<'_>,
    ) -> Result<Option<String>, FileError> {
        let frozen = if knob.file == V2 { "1" } else { "FROZEN" };
        Ok((owners(*knob)? != frozen).then(|| frozen.into()))
    }

    fn read(&self, dir: &Dir, file: &str) -> Result<String, FileError> {
        if file == V2 {
            return dir.read(V2);
        }
        // `freezer.state` also shows an ancestor's freeze, and a freeze that is under way.
        Ok(if dir.read("freezer.self_freezing")? == "1" { "FROZEN" } else { "THAWED" }.into())
    }

    fn is_complete(&self, host: &Host, cgroup: &Cgroup) -> bool {
        Self::key(host, cgroup).is_some_and(|(dir, knob)| match knob.file {
            V2 => dir.read("cgroup.events").is_ok_and(|it| parse::field(&it, "frozen") == Some(1)),
            _ => dir.read(V1).is_ok_and(|state| state == "FROZEN"),
        })
    }
}

/// Under the v1 freezer even SIGKILL waits for a thaw, whoever froze the cgroup.
pub(in super::super) fn thaw_v1(host: &Host, cgroup: &Cgroup) -> Result<(), FileError> {
    let Some(top) = cgroup.dir(host.v1(Controller::Freezer)) else { return Ok(()) };
    let is_frozen = |dir: &Dir| Freeze.read(dir, V1).is_ok_and(|state| state == "FROZEN");
    top.subtree()?.into_iter().filter(is_frozen).try_for_each(|dir| dir.write(V1, "THAWED"))
}
