//! How orchestrators and their runtimes name cgroups.

/// How much of a container's id goes into an executor's name. Runtimes' own tools show as much.
const SHORT_ID: usize = 12;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Layout {
    /// The kubelet's, with either cgroup driver.
    Pods,
    /// That of Mesos, and of Docker beneath it.
    Containers,
}

/// What a cgroup's name says.
#[derive(Debug, PartialEq)]
pub(super) struct CgroupName {
    pub(super) key: String,
    /// Set for one container of a pod, which lies outside the pod's own cgroup.
    pub(super) container: Option<String>,
}

/// A UUID, a hash or Docker's id. Nothing else may name a cgroup, or a reply could aim a correction
/// at one such as `docker`.
pub(crate) fn is_container_id(text: &str) -> bool {
    text.len() >= 32 && text.bytes().all(|byte| byte.is_ascii_hexdigit() || byte == b'-')
}

impl Layout {
    /// `id` is a path below the hierarchy's root.
    pub(super) fn recognise(self, id: &str) -> Option<CgroupName> {
        let (above, name) = id.rsplit_once('/').unwrap_or(("", id));
        let (key, container) = match self {
            Layout::Containers => {
                let scope = || name.strip_prefix("docker-")?.strip_suffix(".scope");
                (scope().unwrap_or(name).to_owned(), None)
            }
            Layout::Pods => match name.split_once(".slice") {
                None => {
                    let is_below_kubepods = above.split('/').any(|level| level == "kubepods");
                    (name.strip_prefix("pod").filter(|_| is_below_kubepods)?.to_owned(), None)
                }
                Some((unit, rest)) => {
                    let (tier, uid) = unit.rsplit_once("-pod")?;
                    tier.split('-').find(|word| *word == "kubepods")?;
                    // A runtime without the systemd driver takes `SLICE:PREFIX:ID` for a path.
                    let container = match rest {
                        "" => None,
                        _ => Some(rest.rsplit_once(':')?.1.chars().take(SHORT_ID).collect()),
                    };
                    (uid.replace('_', "-"), container)
                }
            },
        };
        is_container_id(&key).then_some(CgroupName { key, container })
    }
}
