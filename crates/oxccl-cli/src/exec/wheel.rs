//! Where installers put the Python wheel, which has the library in `oxccl/lib`.

use std::fs;
use std::path::{Path, PathBuf};

const LIBRARY_FOLDER: &str = "oxccl/lib";
/// Several Pythons may share a prefix, each with its own oxccl. This tells the one that matches the program.
const RECEIPT: &str = concat!("oxccl-", env!("CARGO_PKG_VERSION"), ".dist-info");

/// Those of the wheels whose program would be in `prefix/bin`.
pub fn library_folders(prefix: &Path) -> impl Iterator<Item = PathBuf> {
    let entries = ["lib", "lib64"].into_iter().flat_map(|lib| fs::read_dir(prefix.join(lib))).flatten().flatten();
    let mut pythons: Vec<_> = entries
        .filter(|entry| entry.file_name().as_encoded_bytes().starts_with(b"python"))
        .map(|entry| entry.path())
        .collect();
    pythons.sort();
    // The first is most systems', the second Debian's, and the last that of `pip install --target`.
    let sites = pythons.into_iter().flat_map(|python| ["site-packages", "dist-packages"].map(|site| python.join(site)));
    sites.chain([prefix.to_owned()]).filter(|site| site.join(RECEIPT).is_dir()).map(|site| site.join(LIBRARY_FOLDER))
}

/// Whether `folder` is the library's in an installed wheel.
pub fn owns(folder: &Path) -> bool {
    folder.ends_with(LIBRARY_FOLDER) && folder.ancestors().nth(2).is_some_and(|site| site.join(RECEIPT).is_dir())
}
