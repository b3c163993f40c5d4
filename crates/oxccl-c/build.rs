//! Gives the library NCCL's name.

use std::env;
use std::os::unix::fs::symlink;
use std::path::Path;

/// Once a library of this name is loaded, the loader looks for no other, whatever path a program was linked with.
const SONAME: &str = "libnccl.so.2";

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    // Its threads may outlive a `dlclose`, so it is never unloaded.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-soname,{SONAME},-z,nodelete");
    // A program that is linked in the build's folder asks for the library by that name.
    let out = env::var_os("OUT_DIR").unwrap_or_default();
    if let Some(build) = Path::new(&out).ancestors().find(|folder| folder.ends_with("build")) {
        let _ = symlink("liboxccl.so", build.with_file_name(SONAME));
    }
}
