//! Globs by systemd's names: `slice:NAME`, `unit:NAME` and `docker:ID`.
//!
//! They reach a unit only through slices. What lies below a service or a scope may be delegated to
//! its owner, who can give a cgroup there any name.

use glob::Pattern;

use super::part::Part;

/// The types of unit that have a cgroup.
const TYPES: [&str; 6] = ["service", "scope", "slice", "socket", "mount", "swap"];
const OTHER_TYPES: [&str; 5] = ["timer", "target", "path", "device", "automount"];
/// As `docker ps` shows it. Anything shorter may be a name that only looks like an id.
const SHORT_ID: usize = 12;

/// What one level of a glob stands for. `None` if it is no such name.
pub(super) fn expand(level: &str) -> Option<Result<Vec<Part>, String>> {
    let (kind, name) = level.split_once(':')?;
    let expand = match kind {
        "slice" => slice,
        "unit" => unit,
        "docker" => container,
        _ => return None,
    };
    Some(if name.is_empty() { Err(format!("`{kind}:` needs a name")) } else { expand(name) })
}

/// Each service and scope in the slice, and in the slices below it. A slice's name says where it
/// is: `a-b.slice` can only be in `a.slice`.
fn slice(name: &str) -> Result<Vec<Part>, String> {
    let stem = name.strip_suffix(".slice").unwrap_or(name);
    if TYPES.iter().any(|kind| stem.ends_with(&format!(".{kind}"))) {
        return Err(format!("that is not a slice; write unit:{name}"));
    }
    let members = one_of(&["*.service", "*.scope"])?;
    Ok(vec![Part::AnySlices, named_slice(stem)?, Part::AnySlices, members])
}

fn named_slice(stem: &str) -> Result<Part, String> {
    match stem {
        "-" => Err("the root slice holds the whole machine; name a slice in it".into()),
        _ if stem.split('-').any(str::is_empty) => {
            Err("a dash nests slices, and needs a name on each side; write a plain one as \\x2d"
                .into())
        }
        _ => one_of(&[&format!("{}.slice", escape(stem))]),
    }
}

fn unit(name: &str) -> Result<Vec<Part>, String> {
    let (stem, kind) = match name.rsplit_once('.') {
        Some((_, kind)) if OTHER_TYPES.contains(&kind) => {
            return Err(format!("a {kind} has no cgroup; name the service that it starts"));
        }
        Some((stem, kind)) if TYPES.contains(&kind) => (stem, kind),
        _ => (name, "service"),
    };
    // A template stands for its instances.
    let instances = if stem.ends_with('@') { "*" } else { "" };
    let unit = match kind {
        "slice" => named_slice(stem)?,
        _ => one_of(&[&format!("{}{instances}.{kind}", escape(stem))])?,
    };
    Ok(vec![Part::AnySlices, unit])
}

/// The scope that Docker's systemd driver makes, under whichever `--cgroup-parent`.
fn container(id: &str) -> Result<Vec<Part>, String> {
    let prefix = match id {
        "*" => "",
        _ if id.len() >= SHORT_ID && id.bytes().all(|byte| byte.is_ascii_hexdigit()) => id,
        _ => {
            return Err(
                "give `*`, or a container's id as `docker ps` shows it, not its name".into()
            );
        }
    };
    Ok(vec![Part::AnySlices, one_of(&[&format!("docker-{}*.scope", prefix.to_lowercase())])?])
}

fn one_of(patterns: &[&str]) -> Result<Part, String> {
    let patterns = patterns.iter().map(|it| Pattern::new(it).map_err(|error| error.msg.to_owned()));
    patterns.collect::<Result<_, _>>().map(Part::Unit)
}

/// As `systemctl` does with a name that has characters which a unit's cannot.
fn escape(name: &str) -> String {
    let escaped = name.bytes().map(|byte| match byte {
        _ if byte.is_ascii_alphanumeric() || br":-_.\@*?[]!".contains(&byte) => {
            char::from(byte).to_string()
        }
        _ => format!("\\x{byte:02x}"),
    });
    escaped.collect()
}

#[cfg(test)]
mod tests {
    use super::super::Glob;

    const ID: &str = "4f2a9c81d3e07b6655aa";

    #[track_caller]
    fn check(glob: &str, members: &[&str], others: &[&str]) {
        let glob: Glob = glob.parse().unwrap();
        for id in members {
            let is_reached = id.match_indices('/').all(|(end, _)| glob.may_match_below(&id[..end]));
            assert!(glob.matches(id) && is_reached, "{id}");
        }
        others.iter().for_each(|id| assert!(!glob.matches(id), "{id}"));
    }

    #[test]
    fn a_slice_stands_for_the_units_in_it_and_in_its_own_slices() {
        let nested = "batch.slice/batch-low.slice/run-r1.scope";
        check(
            "slice:batch",
            &["batch.slice/job.service", nested],
            &["batch.slice", "batch.slice/batch-low.slice", "batches.slice/job.service"],
        );
        check("slice:batch-low.slice", &[nested], &["batch.slice/job.service"]);
        check(
            "slice:user-*",
            &["user.slice/user-7.slice/session-1.scope"],
            &["user.slice/a.scope"],
        );
    }

    #[test]
    fn a_unit_is_found_in_any_slice() {
        check("unit:nginx", &["nginx.service", "web.slice/nginx.service"], &["nginx.scope"]);
        check("unit:php8.2-fpm", &["system.slice/php8.2-fpm.service"], &[]);
        let instance = r"system.slice/system-db\x2ddump.slice/db-dump@main.service";
        check("unit:db-dump@.service", &[instance], &["system.slice/db-dump.service"]);
        check("unit:batch.slice", &["batch.slice"], &["batch.slice/job.service"]);
    }

    #[test]
    fn names_are_escaped_as_systemd_escapes_them() {
        check("unit:cpu", &["system.slice/_cpu.service"], &["system.slice/__cpu.service"]);
        check("slice:memory", &["_memory.slice/_io.service"], &[]);
        check("unit:_a", &["system.slice/__a.service"], &["system.slice/_a.service"]);
        check("unit:job@a é", &[r"system.slice/job@a\x20\xc3\xa9.service"], &[]);
        check(r"slice:a\x2db", &[r"a\x2db.slice/x.scope"], &["a.slice/a-b.slice/x.scope"]);
    }

    #[test]
    fn the_owner_of_a_delegated_subtree_cannot_pass_for_a_unit() {
        let manager = "user.slice/user-7.slice/user@7.service";
        let own = format!("{manager}/app.slice/nginx.service");
        check("unit:nginx", &[], &[&own]);
        check("slice:app", &[], &[&own]);
        check(&format!("{manager}/unit:nginx"), &[&own], &["system.slice/nginx.service"]);
    }

    #[test]
    fn a_container_is_named_by_its_id() {
        let scope = format!("system.slice/docker-{ID}.scope");
        check("docker:*", &[&scope], &["system.slice/docker.service"]);
        check(&format!("docker:{}", &ID[..12]), &[&scope], &["docker-4f2a9c81d3e1.scope"]);
    }

    #[test]
    fn a_name_that_could_match_nothing_or_everything_is_refused() {
        let bad =
            "slice: slice:- slice:a--b slice:a.service unit:-.slice unit:a.timer unit:[ docker:db";
        for glob in bad.split(' ') {
            assert!(glob.parse::<Glob>().is_err(), "{glob}");
        }
    }
}
