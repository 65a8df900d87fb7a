//! Linux: Landlock for files, and a seccomp filter for the network, since Landlock knows only TCP.

use std::io;
use std::path::PathBuf;

use landlock::{
    ABI, AccessFs, CompatLevel, Compatible, Ruleset, RulesetAttr, RulesetCreatedAttr,
    path_beneath_rules,
};
use seccompiler::{
    BpfProgram, SeccompAction, SeccompCmpArgLen, SeccompCmpOp, SeccompCondition, SeccompFilter,
    SeccompRule,
};

const DEVICES: [&str; 9] = [
    "/dev/null",
    "/dev/zero",
    "/dev/full",
    "/dev/random",
    "/dev/urandom",
    "/dev/tty",
    "/dev/ptmx",
    "/dev/pts",
    "/dev/shm",
];

/// Both bind one thread and all that it starts, so a thread is spent on each command.
pub fn confine<T: Send>(
    writable: &[PathBuf],
    has_network: bool,
    spawn: impl FnOnce() -> io::Result<T> + Send,
) -> io::Result<T> {
    let confined = || {
        restrict_files(writable)
            .map_err(|error| io::Error::other(format!("this kernel lacks Landlock 2: {error}")))?;
        if !has_network {
            restrict_network().map_err(|error| {
                io::Error::other(format!("the network cannot be closed: {error}"))
            })?;
        }
        spawn()
    };
    std::thread::scope(|scope| scope.spawn(confined).join())
        .unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

/// Before version 2 no file could be moved between folders. Version 3 adds truncation.
fn restrict_files(writable: &[PathBuf]) -> anyhow::Result<()> {
    let writing = AccessFs::from_write(ABI::V3);
    Ruleset::default()
        .set_compatibility(CompatLevel::HardRequirement)
        .handle_access(AccessFs::from_write(ABI::V2))?
        .set_compatibility(CompatLevel::BestEffort)
        .handle_access(writing)?
        .create()?
        .add_rules(path_beneath_rules(writable, writing))?
        .add_rules(path_beneath_rules(DEVICES, writing))?
        .restrict_self()?;
    Ok(())
}

fn restrict_network() -> anyhow::Result<()> {
    let is_not_local = SeccompCondition::new(
        0,
        SeccompCmpArgLen::Dword,
        SeccompCmpOp::Ne,
        libc::AF_UNIX.unsigned_abs().into(),
    )?;
    // A ring could open sockets without the call that is filtered.
    let rules = [
        (libc::SYS_socket, vec![SeccompRule::new(vec![is_not_local])?]),
        (libc::SYS_io_uring_setup, Vec::new()),
    ];
    let refusal = SeccompAction::Errno(libc::EACCES.unsigned_abs());
    let filter = SeccompFilter::new(
        rules.into(),
        SeccompAction::Allow,
        refusal,
        std::env::consts::ARCH.try_into()?,
    )?;
    Ok(seccompiler::apply_filter(&BpfProgram::try_from(filter)?)?)
}
