//! A folder in which each name that programs ask for leads to the library.
//!
//! Many ranks may make it at once. A link appears in one step and nothing is ever replaced, so they need no lock.

use std::env;
use std::fs::DirBuilder;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{DirBuilderExt, symlink};
use std::path::{Path, PathBuf};

use super::wheel;
use crate::failure::{Failure, Result};

pub const SONAME: &str = "libnccl.so.2";
const NAMES: [&str; 4] = [SONAME, "libnccl.so", "libmccl.so.2", "libmccl.so"];

/// The library's own folder if it has the links, as in an install tree. They are not made there, since it may be one
/// that all programs search. Otherwise one beside it, or in the user's cache. `library` has no links in its path.
pub fn folder_for(library: &Path) -> Result<PathBuf> {
    let home = library.parent().unwrap_or(library);
    if NAMES.iter().all(|name| home.join(name).exists()) && fill(home, library).is_ok() {
        return Ok(home.to_owned());
    }
    // Links in a Python package would outlast `pip uninstall`, and what is left of the package could be imported.
    if wheel::owns(home)
        && let Some(cached) = in_cache(library).filter(|cached| fill(cached, library).is_ok())
    {
        return Ok(cached);
    }
    let own = home.join("oxccl-links");
    let Err(first_cause) = fill(&own, library) else { return Ok(own) };
    let refusal = |second: String| {
        Failure::new(format_args!(
            "cannot link to the library in {} ({first_cause}) or in {second}: set XDG_CACHE_HOME to another folder",
            own.display()
        ))
    };
    let cached = in_cache(library).ok_or_else(|| refusal("a cache, since there is no home folder".into()))?;
    fill(&cached, library).map_err(|cause| refusal(format!("{} ({cause})", cached.display())))?;
    Ok(cached)
}

fn in_cache(library: &Path) -> Option<PathBuf> {
    let absolute = |name| env::var_os(name).map(PathBuf::from).filter(|path| path.is_absolute());
    let cache = absolute("XDG_CACHE_HOME").or_else(|| Some(absolute("HOME")?.join(".cache")))?;
    let mut hasher = DefaultHasher::new();
    library.hash(&mut hasher);
    Some(cache.join(format!("oxccl/links-{:016x}", hasher.finish())))
}

fn fill(folder: &Path, library: &Path) -> io::Result<()> {
    // The loader splits its variables at the first three and expands the last, and has no way to escape them.
    if folder.as_os_str().as_bytes().iter().any(|byte| b" :;$".contains(byte)) {
        return Err(io::Error::other("the loader cannot take a path with a space, `:`, `;` or `$`"));
    }
    let links = NAMES.map(|name| folder.join(name));
    let check = |link: &PathBuf| match link.canonicalize() {
        Ok(found) if found == library => Ok(()),
        _ => Err(io::Error::other(format!("{} is something else", link.display()))),
    };
    // Before any is made, so that a folder which holds NCCL itself is left as it is.
    links.iter().filter(|link| link.symlink_metadata().is_ok()).try_for_each(check)?;

    DirBuilder::new().recursive(true).mode(0o755).create(folder)?;
    // Relative where it can be, so that the two can be moved.
    let beside = folder.parent().and_then(|parent| library.strip_prefix(parent).ok());
    let target = &beside.map_or(library.to_owned(), |rest| Path::new("..").join(rest));
    links.iter().try_for_each(|link| match symlink(target, link) {
        Err(cause) if cause.kind() != io::ErrorKind::AlreadyExists => Err(cause),
        _ => check(link),
    })
}
