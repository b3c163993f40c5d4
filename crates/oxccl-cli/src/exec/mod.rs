//! `oxccl exec`: a command that loads our C library where it would load NCCL or MCCL.

mod library;
mod links;
mod wheel;

use std::env;
use std::ffi::OsString;
use std::io::{self, Write};
use std::os::unix::ffi::{OsStrExt, OsStringExt};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::failure::{Failure, Result};

#[derive(clap::Args)]
#[command(after_help = "\
The library goes in front of LD_PRELOAD, a folder of links to it in front of LD_LIBRARY_PATH, and
VLLM_NCCL_SO_PATH names it. The command replaces this process. With no command, the settings are
printed for a shell: eval \"$(oxccl exec)\"

To reach other hosts, put this inside the launcher: mpirun -n 16 oxccl exec -- ./program")]
pub struct Options {
    /// The library, if it is not beside this program, in ../lib/oxccl or in the Python package
    #[arg(long, value_name = "PATH")]
    library: Option<PathBuf>,
    /// The program and its arguments
    #[arg(trailing_var_arg = true)]
    command: Vec<OsString>,
}

pub fn exec(options: &Options) -> Result<()> {
    let settings = settings(&links::folder_for(&library::find(options.library.as_deref())?)?);
    let Some((program, arguments)) = options.command.split_first() else {
        let lines: Vec<u8> = settings.iter().flat_map(|(name, value)| export(name, value.as_bytes())).collect();
        return io::stdout().write_all(&lines).map_err(Failure::output);
    };
    Err(Failure::not_started(program, &Command::new(program).args(arguments).envs(settings).exec()))
}

fn settings(folder: &Path) -> [(&'static str, OsString); 3] {
    let library = folder.join(links::SONAME);
    [
        // A program's DT_RPATH beats LD_LIBRARY_PATH, but no path is searched for a name that is already loaded.
        in_front("LD_PRELOAD", &library, b": "),
        // For the library's other names.
        in_front("LD_LIBRARY_PATH", folder, b":"),
        ("VLLM_NCCL_SO_PATH", library.into()),
    ]
}

/// The list in the variable `name`, with `path` first and only there, so that nesting does not make it grow.
fn in_front(name: &'static str, path: &Path, separators: &[u8]) -> (&'static str, OsString) {
    let (path, held) = (path.as_os_str().as_bytes(), env::var_os(name).unwrap_or_default());
    let mut entries = vec![path];
    // An empty entry would stand for the current folder.
    if !held.is_empty() {
        entries.extend(held.as_bytes().split(|byte| separators.contains(byte)).filter(|&entry| entry != path));
    }
    (name, OsString::from_vec(entries.join(&b':')))
}

/// A line for a POSIX shell.
fn export(name: &str, value: &[u8]) -> Vec<u8> {
    let quoted = value.split(|&byte| byte == b'\'').collect::<Vec<_>>().join(&br"'\''"[..]);
    [format!("export {name}='").as_bytes(), &quoted, b"'\n"].concat()
}
