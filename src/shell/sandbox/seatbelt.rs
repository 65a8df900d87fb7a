//! macOS: a profile for `sandbox-exec`.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;

use super::Veil;

const BASE: &str = r#"(version 1) (allow default) (deny file-write*)
(allow file-write* (literal "/dev/null" "/dev/zero" "/dev/tty" "/dev/ptmx" "/dev/dtracehelper") (regex #"^/dev/(ttys[0-9]+|fd/[0-9]+)$"))"#;
const NO_NETWORK: &str =
    "(deny network*) (allow network* (local unix-socket) (remote unix-socket))";

/// Paths go in as parameters, so that no name can become part of the profile.
pub fn command(program: &Path, writable: &[PathBuf], veil: &Veil, has_network: bool) -> Command {
    let (mut command, mut profile) = (Command::new("/usr/bin/sandbox-exec"), BASE.to_owned());
    // A later rule stands above an earlier one.
    let rules = [
        ("allow file-write*", writable),
        ("deny file-read-data", &veil.closed),
        ("allow file-read-data", &veil.open),
    ];
    let rules =
        rules.into_iter().flat_map(|(rule, paths)| paths.iter().map(move |path| (rule, path)));
    for (index, (rule, path)) in rules.enumerate() {
        profile += &format!("\n({rule} (subpath (param \"W{index}\")))");
        command
            .arg("-D")
            .arg(OsString::from_iter([format!("W{index}=").as_ref(), path.as_os_str()]));
    }
    profile.extend((!has_network).then_some(NO_NETWORK));
    command.arg("-p").arg(profile).arg(program);
    command
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_paths_name_stays_out_of_the_profile() {
        let command =
            command(Path::new("/bin/sh"), &["/a\")(allow default".into()], &Veil::default(), false);
        let arguments: Vec<_> =
            command.get_args().map(|argument| argument.to_str().unwrap()).collect();
        assert_eq!(arguments[..3], ["-D", "W0=/a\")(allow default", "-p"]);
        assert!(
            arguments[3].contains("(param \"W0\")")
                && arguments[3].ends_with(NO_NETWORK)
                && !arguments[3].contains("/a")
        );
    }
}
