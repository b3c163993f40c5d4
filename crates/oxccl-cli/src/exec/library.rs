//! Where the C library is.

use std::env;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use super::wheel;
use crate::failure::{Failure, Result};

const NAME: &str = "liboxccl.so";

/// Its path, with no links in it.
pub fn find(given: Option<&Path>) -> Result<PathBuf> {
    let path = match given {
        Some(path) => path.to_owned(),
        None => near_this_program()?,
    };
    check(&path).map_err(|cause| Failure::usage(format_args!("cannot use the library {}: {cause}", path.display())))
}

/// As in a build's folder, a wheel, or an install tree.
fn near_this_program() -> Result<PathBuf> {
    let program = env::current_exe().map_err(Failure::system("find this program"))?;
    let folder = program.parent().unwrap_or(&program);
    let prefix = folder.parent().unwrap_or(folder);
    let installed = prefix.join("lib/oxccl");
    let folders = [folder.to_owned()].into_iter().chain(wheel::library_folders(prefix)).chain([installed.clone()]);
    folders.map(|folder| folder.join(NAME)).find(|path| path.exists()).ok_or_else(|| {
        Failure::new(format_args!(
            "there is no {NAME} in {}, {} or a Python package under {}: \
             build it with `cargo build --release`, or name it with --library",
            folder.display(),
            installed.display(),
            prefix.display()
        ))
    })
}

/// The loader passes over what it cannot preload, and the program would then run on NCCL.
fn check(path: &Path) -> io::Result<PathBuf> {
    let mut magic = Vec::new();
    File::open(path)?.take(4).read_to_end(&mut magic)?;
    if magic == b"\x7fELF" { path.canonicalize() } else { Err(io::Error::other("it is no shared library")) }
}
