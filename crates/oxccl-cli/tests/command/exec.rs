//! Both libraries are stand-ins here, with the real ones' names. `tests/c/run` has the real library.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{self, Command};

use rustix::process::Signal;

use crate::running::{Ended, OXCCL, piped, start};

const NAMES: [&str; 4] = ["libnccl.so.2", "libnccl.so", "libmccl.so.2", "libmccl.so"];

/// A folder with our library in `ours`, and the vendors' in `vendor`.
struct Site(PathBuf);

impl Site {
    fn new(name: &str) -> Self {
        let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("exec-{}-{name}", process::id()));
        fs::create_dir_all(&folder).unwrap();
        let site = Self(folder.canonicalize().unwrap());
        site.output(
            r#"mkdir ours vendor
            library() { cc -shared -fPIC "$SUPPORT/stand_in.c" -DWHO="\"$1\"" -Wl,-soname,$2 -o $3; }
            library ours libnccl.so.2 ours/liboxccl.so
            for name in libnccl libmccl; do
                library vendor $name.so.2 vendor/$name.so.2
                ln -s $name.so.2 vendor/$name.so
            done
            cc "$SUPPORT/client.c" -o opens -ldl"#,
        );
        site
    }

    /// In `script`, `$EXEC` is the command with our library.
    fn shell(&self, script: &str) -> Command {
        let mut command = piped("sh");
        command.args(["-ec", script]).current_dir(&self.0).env_remove("LD_PRELOAD").env_remove("LD_LIBRARY_PATH");
        command.env("SUPPORT", concat!(env!("CARGO_MANIFEST_DIR"), "/tests/support")).env("OXCCL", OXCCL);
        command.env("EXEC", format!("{OXCCL} exec --library ours/liboxccl.so"));
        command.env("HOME", self.0.join("home")).env_remove("XDG_CACHE_HOME");
        command
    }

    fn run(&self, script: &str) -> Ended {
        start(&mut self.shell(script)).end()
    }

    /// With `.` for the folder.
    fn output(&self, script: &str) -> String {
        let ended = self.run(script);
        assert_eq!((ended.code, &*ended.stderr), (Some(0), ""), "{script}");
        String::from_utf8(ended.stdout).unwrap().trim_end().replace(self.0.to_str().unwrap(), ".")
    }

    fn refuses(&self, script: &str, code: i32, words: &str) {
        let ended = self.run(script);
        assert!(ended.code == Some(code) && ended.stderr.contains(words) && ended.stdout.is_empty(), "{ended:?}");
    }
}

impl Drop for Site {
    fn drop(&mut self) {
        let _ = fs::remove_dir_all(&self.0);
    }
}

#[test]
fn ours_answers_a_linked_program_whatever_its_search_path() {
    let site = Site::new("linked");
    for (library, tags) in [("nccl", "disable"), ("nccl", "enable"), ("mccl", "disable"), ("mccl", "enable")] {
        let build = format!("cc -DLINKED $SUPPORT/client.c -Lvendor -l{library} -Wl,--{tags}-new-dtags,-rpath,vendor");
        assert_eq!(site.output(&format!("{build}; ./a.out; $EXEC ./a.out")), "vendor\nours");
    }
    let script = "export LD_PRELOAD=vendor/libmccl.so.2; ./a.out; $EXEC ./a.out";
    assert_eq!(site.output(script), "vendor\nours");
}

#[test]
fn ours_answers_dlopen_of_each_name() {
    let site = Site::new("opened");
    for name in NAMES {
        let script = format!("export LD_LIBRARY_PATH=vendor; ./opens {name}; $EXEC -- ./opens {name}");
        assert_eq!(site.output(&script), "vendor\nours");
    }
    let script = r#"cc $SUPPORT/client.c -ldl -Wl,--disable-new-dtags,-rpath,vendor
        ./a.out libnccl.so.2; $EXEC ./a.out libnccl.so.2; $EXEC sh -c './a.out "$VLLM_NCCL_SO_PATH"'"#;
    assert_eq!(site.output(script), "vendor\nours\nours");
}

#[test]
fn it_works_around_a_launcher_and_inside_one_whose_ranks_all_make_the_links() {
    let site = Site::new("launched");
    let script =
        "$OXCCL run -n 16 $EXEC ./opens libmccl.so >inside; grep -c ours inside; readlink ours/oxccl-links/libnccl.so
        $EXEC $OXCCL run -n 2 ./opens libnccl.so | sort; test ! -e home; test ! -e ours/libnccl.so.2";
    assert_eq!(site.output(script), "16\n../liboxccl.so\n[0] ours\n[1] ours");
}

#[test]
fn the_variables_keep_what_they_held_and_the_printed_ones_are_the_same() {
    let site = Site::new("variables");
    let show = "printenv LD_PRELOAD LD_LIBRARY_PATH VLLM_NCCL_SO_PATH";
    site.output(&format!("for name in {}; do ln -s liboxccl.so ours/$name; done", NAMES.join(" ")));
    let bare = "./ours/libnccl.so.2\n./ours\n./ours/libnccl.so.2";
    assert_eq!(site.output(&format!("LD_LIBRARY_PATH= $EXEC $EXEC {show}")), bare);

    let held = r#"export LD_PRELOAD='libm.so.6 libdl.so.2' LD_LIBRARY_PATH="/it's \$here:/b""#;
    let kept = "./ours/libnccl.so.2:libm.so.6:libdl.so.2\n./ours:/it's $here:/b\n./ours/libnccl.so.2";
    assert_eq!(site.output(&format!("{held}; $EXEC {show}")), kept);
    assert_eq!(site.output(&format!(r#"{held}; eval "$($EXEC)"; eval "$($EXEC)"; {show}"#)), kept);
}

#[test]
fn the_command_takes_over_the_process() {
    let site = Site::new("process");
    assert_eq!(site.run("$EXEC sh -c 'exit 42'").code, Some(42));
    assert_eq!(site.output("$EXEC printf %s, --library --help"), "--library,--help,");
    site.refuses("$EXEC ./missing", 127, "cannot start `./missing`");
    site.refuses("$EXEC ./vendor", 126, "cannot start `./vendor`");

    let running = start(&mut site.shell("exec $EXEC sh -c 'echo $$; exec sleep 1000'"));
    assert_eq!(running.line().trim(), running.child.id().to_string());
    running.signal(Signal::TERM);
    assert_eq!(running.end().code, None);
}

#[test]
fn the_library_is_found_near_the_program_or_its_absence_is_explained() {
    let site = Site::new("found");
    site.output("mkdir bin lib; ln $OXCCL bin || cp $OXCCL bin; ln -s bin/oxccl link");
    site.refuses("bin/oxccl exec true", 1, "there is no liboxccl.so in");
    site.refuses("bin/oxccl exec --library missing true", 2, "cannot use the library missing");
    site.refuses("echo >empty; bin/oxccl exec --library empty true", 2, "it is no shared library");
    assert_eq!(site.output("cp -r ours lib/oxccl; ./link exec printenv LD_LIBRARY_PATH"), "./lib/oxccl/oxccl-links");
    assert_eq!(site.output("cp ours/* bin; ./link exec printenv LD_LIBRARY_PATH"), "./bin/oxccl-links");
}

#[test]
fn the_library_is_found_in_a_wheel_of_the_same_version_which_is_left_as_it_is() {
    let site = Site::new("wheel");
    site.output("mkdir bin; ln $OXCCL bin || cp $OXCCL bin");
    let install = |packages: &str, version: &str| {
        site.output(&format!(
            "mkdir -p {packages}/oxccl {packages}/oxccl-{version}.dist-info; cp -r ours {packages}/oxccl/lib"
        ))
    };
    install("lib/python3.10/site-packages", "0.0.0");
    site.refuses("bin/oxccl exec true", 1, "or a Python package under");

    for packages in
        ["./lib/python3.11/site-packages", "./lib64/python3.12/site-packages", "./lib/python3/dist-packages", "."]
    {
        install(packages, env!("CARGO_PKG_VERSION"));
        let script = format!("bin/oxccl exec sh -c 'readlink -f $LD_PRELOAD'; ls {packages}/oxccl/lib");
        assert_eq!(site.output(&script), format!("{packages}/oxccl/lib/liboxccl.so\nliboxccl.so"));
        let script = format!("unset HOME; bin/oxccl exec printenv LD_LIBRARY_PATH; rm -r {packages}/oxccl");
        assert_eq!(site.output(&script), format!("{packages}/oxccl/lib/oxccl-links"));
    }
}

#[test]
fn the_links_go_to_the_cache_if_the_librarys_folder_will_not_do() {
    let site = Site::new("cache");
    site.output("mkdir vendor/oxccl-links; cp vendor/libnccl.so.2 vendor/oxccl-links");
    for folder in ["a b", "a:b", "a;b", "$LIB", "vendor"] {
        let script = format!(
            "mkdir -p '{folder}'; cp ours/liboxccl.so '{folder}'; before=$(ls '{folder}')
            $OXCCL run -n 8 $OXCCL exec --library '{folder}/liboxccl.so' ./opens libnccl.so >ranks
            test \"$before\" = \"$(ls '{folder}')\"; grep -c ours ranks"
        );
        assert_eq!(site.output(&script), "8");
    }
    assert_eq!(site.output("ls home/.cache/oxccl | wc -l"), "5");

    let exec = "$OXCCL exec --library 'a b/liboxccl.so' printenv LD_LIBRARY_PATH";
    assert!(site.output(&format!("XDG_CACHE_HOME=$PWD/other {exec}")).starts_with("./other/oxccl/"));
    site.refuses(&format!("XDG_CACHE_HOME=\"$PWD/c d\" {exec}"), 1, "set XDG_CACHE_HOME");
    site.refuses(&format!("XDG_CACHE_HOME=$PWD/opens {exec}"), 1, "Not a directory");
    site.refuses(&format!("unset HOME; {exec}"), 1, "there is no home folder");
}
