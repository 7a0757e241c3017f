//! Whom a task may run as.

use std::ffi::CString;
use std::path::PathBuf;

use nix::unistd::{Gid, Uid, User, getegid, geteuid, getgrouplist};

use crate::model::Text;

const NOBODY: &str = "nobody";
/// The kernel's own id for nobody, for hosts that have no entry of that name.
const NOBODY_ID: u32 = 65_534;

/// The users that the operator allows a root agent, beside `nobody`.
#[derive(Clone, Debug, Default)]
pub(crate) struct Users {
    pub(crate) allow_root: bool,
    pub(crate) listed: Vec<String>,
}

#[derive(Debug)]
pub(super) struct Account {
    pub(super) name: String,
    pub(super) home: PathBuf,
    /// `None` to stay as the agent is.
    pub(super) credentials: Option<Credentials>,
}

#[derive(Clone, Debug)]
pub(super) struct Credentials {
    pub(super) uid: u32,
    pub(super) gid: u32,
    pub(super) groups: Vec<u32>,
}

impl Users {
    /// The account for a launch that names `user`, or why it may not run.
    pub(super) fn account(&self, user: &str, is_vouched_for: bool) -> Result<Account, String> {
        if geteuid().is_root() { self.switch_to(user, is_vouched_for) } else { stay(user) }
    }

    fn switch_to(&self, user: &str, is_vouched_for: bool) -> Result<Account, String> {
        let name = if user.is_empty() { NOBODY } else { user };
        let shown = Text(name);
        let (uid, gid, home) = match look_up(name)? {
            Some(entry) => (entry.uid, entry.gid, entry.dir),
            None if name == NOBODY => {
                (Uid::from_raw(NOBODY_ID), Gid::from_raw(NOBODY_ID), "/".into())
            }
            None => return Err(format!("the agent's host has no user `{shown}`")),
        };
        let is_listed = name == NOBODY || self.listed.iter().any(|listed| listed == name);
        if uid.is_root() && !self.allow_root {
            return Err(format!(
                "`{shown}` has uid 0, and the agent runs tasks as root only with --allow-root"
            ));
        }
        if !uid.is_root() && !is_listed && !is_vouched_for {
            return Err(format!(
                "the agent runs tasks as `{shown}` only with --allow-user {shown}, or for a framework that has authenticated"
            ));
        }
        let groups = getgrouplist(&CString::new(name).unwrap_or_default(), gid)
            .map_err(|error| format!("cannot look up the groups of `{shown}`: {error}"))?;
        let groups: Vec<_> = groups.into_iter().map(Gid::as_raw).collect();
        // To the kernel this id means "leave it as it is", which would be root.
        if groups.iter().chain([&uid.as_raw(), &gid.as_raw()]).any(|&id| id == u32::MAX) {
            return Err(format!("`{shown}` has an id of -1"));
        }
        let credentials = Credentials { uid: uid.as_raw(), gid: gid.as_raw(), groups };
        Ok(Account { name: name.into(), home, credentials: Some(credentials) })
    }
}

fn look_up(name: &str) -> Result<Option<User>, String> {
    match User::from_name(name) {
        // A host with no user database at all.
        Err(nix::errno::Errno::ENOENT) => Ok(None),
        found => {
            found.map_err(|error| format!("cannot look up the user `{}`: {error}", Text(name)))
        }
    }
}

fn stay(user: &str) -> Result<Account, String> {
    let uid = geteuid();
    let own = User::from_uid(uid).ok().flatten();
    let (name, home) = own.map_or_else(|| (uid.to_string(), "/".into()), |own| (own.name, own.dir));
    if user.is_empty()
        || user == name
        || look_up(user)?.is_some_and(|asked| (asked.uid, asked.gid) == (uid, getegid()))
    {
        return Ok(Account { name, home, credentials: None });
    }
    Err(format!(
        "the agent is not root, so it runs tasks only as `{}` and not as `{}`",
        Text(&name),
        Text(user)
    ))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn uid(users: &Users, user: &str, is_vouched_for: bool) -> Result<u32, String> {
        users.switch_to(user, is_vouched_for).map(|account| account.credentials.unwrap().uid)
    }

    #[test]
    fn a_root_agent_runs_tasks_as_nobody_unless_told_otherwise() {
        let users = Users::default();
        assert_eq!(users.switch_to("", false).unwrap().name, "nobody");
        assert_ne!(uid(&users, "nobody", false), Ok(0));
        let unknown = uid(&users, "no such\nuser", true).unwrap_err();
        assert!(unknown.contains("no user `no such\\nuser`"));
    }

    #[test]
    fn root_needs_its_own_flag_whoever_vouches_or_lists() {
        let listing = Users { allow_root: false, listed: vec!["root".into()] };
        assert!(uid(&listing, "root", true).unwrap_err().contains("--allow-root"));
        assert_eq!(uid(&Users { allow_root: true, listed: Vec::new() }, "root", false), Ok(0));
    }

    #[test]
    fn another_user_must_be_listed_or_vouched_for() {
        let other =
            (1..NOBODY_ID).find_map(|id| User::from_uid(Uid::from_raw(id)).unwrap()).unwrap();
        let (name, id) = (&other.name, other.uid.as_raw());
        let users = Users { allow_root: true, listed: Vec::new() };
        assert!(uid(&users, name, false).unwrap_err().contains(&format!("--allow-user {name}")));
        assert_eq!(uid(&users, name, true), Ok(id));
        let listing = Users { allow_root: false, listed: vec![name.clone()] };
        assert_eq!(uid(&listing, name, false), Ok(id));
    }

    #[test]
    fn an_ordinary_agent_runs_tasks_only_as_itself() {
        let own = stay("").unwrap();
        assert!(stay(&own.name).unwrap().credentials.is_none());
        let other = if own.name == "root" { "nobody" } else { "root" };
        assert!(stay(other).unwrap_err().contains("is not root"));
    }
}
