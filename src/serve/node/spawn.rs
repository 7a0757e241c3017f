//! Starts a supervisor with nothing of the agent's: no session, signal state, descriptor or privilege.

use std::ffi::CString;
use std::fs::File;
use std::io;
use std::os::fd::OwnedFd;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Child;

use nix::libc;
use rustix::fs::{Access, FileType, Mode, OFlags};
use rustix::io::Errno;
use rustix::process::{Gid, Resource, Rlimit, Uid};

use super::supervisor::{self, Environment};
use super::users::{Account, Credentials};
use crate::cluster::agent::container::Launch;
use crate::linux::descriptors;
use crate::model::Text;

/// All that a child can tell its parent is one number, so the step that failed goes above the errno.
const STEP_SHIFT: u32 = 16;
const DETACH: i32 = 1;
const DROP_PRIVILEGES: i32 = 2;
const SWITCH_USER: i32 = 3;
const FIND_PROGRAM: i32 = 4;

/// What the child does between fork and exec. It is all made beforehand, as the child may not allocate.
struct PreExec {
    open_files: Rlimit,
    descriptors: i32,
    last_signal: i32,
    user: Option<(Uid, Gid, Vec<Gid>)>,
    /// Where the program may be.
    candidates: Vec<CString>,
}

/// Returns the supervisor, which waits at its gate, and the agent's end of the lifeline.
pub(super) fn spawn(
    launch: &Launch,
    account: &Account,
    sandbox: &Path,
    status: File,
) -> Result<(Child, UnixStream), String> {
    let program = Text(&launch.program);
    if launch.program.is_empty() || launch.program.starts_with('-') {
        return Err(format!("cannot run `{program}`: that is not a program's name"));
    }
    let environment = supervisor::environment(launch, account, sandbox)?;
    let ids = |Credentials { uid, gid, groups }: &Credentials| {
        let groups = groups.iter().copied().map(Gid::from_raw).collect();
        (Uid::from_raw(*uid), Gid::from_raw(*gid), groups)
    };
    let pre_exec = PreExec {
        open_files: descriptors::original_limit(),
        descriptors: i32::try_from(descriptors::limit()).unwrap_or(i32::MAX),
        last_signal: libc::SIGRTMAX(),
        user: account.credentials.as_ref().map(ids),
        candidates: candidates(&launch.program, &environment),
    };
    let start = || {
        let (lifeline, theirs) = UnixStream::pair()?;
        let mut command = supervisor::command(launch, &environment);
        // The directory is entered before the preparation drops the right to reach it.
        command
            .current_dir(sandbox)
            .stdin(OwnedFd::from(theirs))
            .stdout(status.try_clone()?)
            .stderr(status);
        #[allow(unsafe_code)]
        // SAFETY: `run` makes only async-signal-safe system calls, and neither allocates nor locks.
        unsafe {
            command.pre_exec(move || pre_exec.run())
        };
        let _no_open = descriptors::inheritance_lock();
        Ok((command.spawn()?, lifeline))
    };
    start().map_err(|error: io::Error| {
        let code = error.raw_os_error().unwrap_or(0);
        let cause = io::Error::from_raw_os_error(code & ((1 << STEP_SHIFT) - 1));
        match code >> STEP_SHIFT {
            DETACH => format!("cannot give it a session of its own: {cause}"),
            DROP_PRIVILEGES => format!("cannot keep the agent's privileges from it: {cause}"),
            SWITCH_USER => format!("cannot become `{}`: {cause}", Text(&account.name)),
            FIND_PROGRAM => format!("cannot run `{program}`: {cause}"),
            _ => format!("cannot start {} to run `{program}`: {error}", supervisor::SHELL),
        }
    })
}

fn candidates(program: &str, environment: &Environment) -> Vec<CString> {
    let paths: Vec<PathBuf> = match environment.get("PATH").filter(|_| !program.contains('/')) {
        Some(path) => {
            std::env::split_paths(path).map(|directory| directory.join(program)).collect()
        }
        None => vec![program.into()],
    };
    paths.iter().filter_map(|path| CString::new(path.as_os_str().as_bytes()).ok()).collect()
}

/// An operator may well favour the agent, to have it act in time. A task that inherited that would
/// outrank production, and a real-time one would ignore its quota.
fn drop_privileges() -> Result<(), Errno> {
    #[allow(unsafe_code)]
    // SAFETY: both are plain system calls, and the only pointer is to a value on this stack.
    unsafe {
        if [libc::SCHED_FIFO, libc::SCHED_RR].contains(&libc::sched_getscheduler(0)) {
            libc::sched_setscheduler(0, libc::SCHED_OTHER, &std::mem::zeroed());
        }
    }
    if rustix::process::getpriority_process(None)? < 0 {
        rustix::process::setpriority_process(None, 0)?;
    }
    // A task that the kernel may not kill would have production killed in its place.
    let flags = OFlags::RDWR | OFlags::CLOEXEC;
    if let Ok(score) = rustix::fs::open(c"/proc/self/oom_score_adj", flags, Mode::empty()) {
        let mut sign = [0u8];
        if rustix::io::read(&score, &mut sign).is_ok() && sign == *b"-" {
            rustix::io::write(&score, b"0")?;
        }
    }
    // A set-user-id program could leave its cgroup, or the reach of an ordinary agent's signals.
    rustix::thread::set_no_new_privs(true)
}

impl PreExec {
    fn run(&self) -> io::Result<()> {
        let at = |step: i32| {
            move |errno: Errno| {
                io::Error::from_raw_os_error(step << STEP_SHIFT | errno.raw_os_error())
            }
        };
        self.detach().map_err(at(DETACH))?;
        drop_privileges().map_err(at(DROP_PRIVILEGES))?;
        self.switch_user().map_err(at(SWITCH_USER))?;
        self.find_program().map_err(at(FIND_PROGRAM))
    }

    fn detach(&self) -> Result<(), Errno> {
        let own = rustix::process::setsid()?;
        // This lasts through exec, so the container's orphans go to the supervisor and not to init.
        rustix::process::set_child_subreaper(Some(own))?;
        #[allow(unsafe_code)]
        // SAFETY: each call is async-signal-safe, and the only pointers are to a set on this stack.
        // The descriptors are only marked, so none is closed under its owner.
        unsafe {
            for signal in 1..=self.last_signal {
                libc::signal(signal, libc::SIG_DFL);
            }
            let mut none = std::mem::zeroed();
            libc::sigemptyset(&mut none);
            libc::sigprocmask(libc::SIG_SETMASK, &none, std::ptr::null_mut());
            if libc::syscall(libc::SYS_close_range, 3u32, u32::MAX, libc::CLOSE_RANGE_CLOEXEC) != 0
            {
                // Kernels before 5.11 have no such flag.
                for descriptor in 3..self.descriptors {
                    libc::fcntl(descriptor, libc::F_SETFD, libc::FD_CLOEXEC);
                }
            }
        }
        // An agent that is not root may have been given CAP_PERFMON this way.
        let _ = rustix::thread::clear_ambient_capability_set();
        rustix::process::setrlimit(Resource::Nofile, self.open_files)
    }

    /// The child has one thread, so these calls cover the whole process.
    fn switch_user(&self) -> Result<(), Errno> {
        let Some((uid, gid, groups)) = &self.user else { return Ok(()) };
        #[allow(unsafe_code)]
        // SAFETY: a system call whose one pointer is null, which asks for a keyring with no name.
        unsafe {
            // The agent's session keyring would give its keys to any user. A kernel may have none.
            let no_name = std::ptr::null::<libc::c_char>();
            libc::syscall(libc::SYS_keyctl, libc::KEYCTL_JOIN_SESSION_KEYRING, no_name)
        };
        rustix::thread::set_thread_groups(groups)?;
        rustix::thread::set_thread_res_gid(*gid, *gid, *gid)?;
        rustix::thread::set_thread_res_uid(*uid, *uid, *uid)
    }

    /// The shell would report a missing program as an exit with 127, like any command might.
    fn find_program(&self) -> Result<(), Errno> {
        let mut failure = Errno::NOENT;
        for path in self.candidates.iter().map(CString::as_c_str) {
            match rustix::fs::stat(path).map(|stat| FileType::from_raw_mode(stat.st_mode)) {
                Ok(FileType::RegularFile) if rustix::fs::access(path, Access::EXEC_OK).is_ok() => {
                    return Ok(());
                }
                Ok(_) | Err(Errno::ACCESS) => failure = Errno::ACCESS,
                Err(_) => {}
            }
        }
        Err(failure)
    }
}
