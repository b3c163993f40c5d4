//! `oxccl topo`. The readers and the advice have their own tests, in `oxccl-topo`.

use std::fs::{self, File};
use std::path::{Path, PathBuf};
use std::process::Command;

use quick_xml::events::Event;
use rustix::fs::{CWD, Mode, mkfifoat};
use serde_json::{Value, json};

use crate::running::{OXCCL, assert_refused, oxccl, piped, printed, start};

const SAMPLES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../oxccl-topo/tests/samples");

fn topo(words: &str) -> Command {
    let mut command = oxccl(&format!("topo {words}"));
    command.current_dir(SAMPLES).env_remove("OXCCL_TOPO_FILE").env_remove("NCCL_TOPO_FILE");
    command
}

fn object(command: &mut Command) -> Value {
    let text = printed(command.arg("--json"));
    assert_eq!(text.lines().count(), 1);
    serde_json::from_str(&text).unwrap()
}

fn scratch(test: &str) -> PathBuf {
    let folder = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("topo-{test}"));
    let _ = fs::remove_dir_all(&folder);
    fs::create_dir_all(&folder).unwrap();
    folder
}

#[test]
fn people_get_the_matrix_the_devices_and_advice() {
    let text = printed(&mut topo("--from pairs.txt"));
    let lines: Vec<_> = text.lines().map(|line| line.split_whitespace().collect::<Vec<_>>().join(" ")).collect();
    for line in ["Devices: 4 GPUs and 2 NICs", "GPU1 NV4 X SYS SYS", "ib_right SYS SYS PXB PHB", "GPU3 1 4 ib_right"] {
        assert!(lines.iter().any(|own| own == line), "{line}\n{text}");
    }
    assert!(text.contains("Advice:\n- NVLink joins only 2 of the 6 pairs") && !text.contains("silent"), "{text}");
}

#[test]
fn programs_get_one_object() {
    let host = object(&mut topo("--from dump.xml"));
    let gpu = json!({
        "name": "GPU1", "product": null, "uuid": null, "bus_id": "0000:9b:00.0", "numa": 1,
        "pcie": { "generation": 5, "lanes": 8 }, "nvlinks": 18, "nearest_nics": ["ib_a", "ib_b"],
    });
    let nic = json!({
        "name": "eno1", "interface": null, "bus_id": null, "numa": 1, "pcie": null, "gbit_per_s": 10.0, "down": false,
    });
    assert_eq!((&host["source"], &host["gpus"][1], &host["nics"][2]), (&json!("dump.xml"), &gpu, &nic));
    assert_eq!(host["links"], json!([["X", "NV18"], ["NV18", "X"]]));
    assert_eq!(host["nic_links"], json!([["PIX", "PIX", "SYS"], ["SYS", "SYS", "PHB"]]));
    assert_eq!(host["silent_on_nvlink"], false);
    let advice = &host["advice"][0];
    assert_eq!((&advice["topic"], &advice["devices"]), (&json!("narrow_pcie"), &json!(["GPU1"])));
}

#[test]
fn a_bare_tree_is_said_to_be_silent_on_nvlink() {
    assert!(printed(&mut topo("--from bare.xml")).contains("Only PCIe is shown: the source is silent on NVLink.\n"));
    let host = object(&mut topo("--from bare.xml"));
    assert_eq!((&host["silent_on_nvlink"], &host["gpus"][0]["nvlinks"]), (&json!(true), &Value::Null));
}

#[test]
fn stdin_a_pipe_and_a_preset_are_sources_too() {
    let links = object(&mut topo("--from pairs.txt"))["links"].take();
    assert_eq!(object(topo("--from -").stdin(File::open(format!("{SAMPLES}/pairs.txt")).unwrap()))["links"], links);
    let script = r#""$0" topo --from <(cat pairs.txt) "$@""#;
    assert_eq!(object(piped("bash").args(["-c", script, OXCCL]).current_dir(SAMPLES))["links"], links);
    assert_eq!(object(&mut topo("--from nvlink-pairs4"))["links"][0], json!(["X", "NV12", "SYS", "SYS"]));
}

#[test]
fn this_machine_is_shown_with_the_file_of_the_settings_laid_over_it() {
    let host = object(&mut topo(""));
    assert_eq!(host["source"], "this machine");
    assert_eq!(host["links"].as_array().unwrap().len(), host["gpus"].as_array().unwrap().len());
    let host = object(topo("").env("OXCCL_TOPO_FILE", "bare.xml").env("NCCL_TOPO_FILE", "absent.xml"));
    assert!(host["gpus"].as_array().unwrap().iter().any(|gpu| gpu["bus_id"] == "00c1:00:00.0"), "{host}");
    assert_refused(topo("").env("NCCL_TOPO_FILE", "absent.xml"), "`absent.xml` (NCCL_TOPO_FILE): No such file");

    let settings = scratch("settings").join("nccl.conf");
    fs::write(&settings, "NCCL_TOPO_FILE=bare.xml\n").unwrap();
    assert_eq!(object(topo("").env("NCCL_CONF_FILE", settings)), host);
}

#[test]
fn what_is_no_topology_is_refused_at_once() {
    let folder = scratch("refusals");
    mkfifoat(CWD, folder.join("fifo"), Mode::RWXU).unwrap();
    fs::write(folder.join("typo.txt"), "GPU0 X PIX\nGPU1 PIK X\n").unwrap();
    for (from, cause) in [
        ("absent.txt", "from `absent.txt`: No such file"),
        ("pcie9", "the presets are nvswitch8, nvswitch16, pcie8, nvlink-pairs4"),
        (".", "Is a directory"),
        ("/dev/zero", "larger than 1 MiB"),
        ("/dev/null", "it is empty"),
        ("fifo", "nothing is writing to it"),
        ("-", "from stdin: it is empty"),
        ("typo.txt", "from `typo.txt`: line 2: `PIK` is no label"),
    ] {
        assert_refused(topo(&format!("--json --svg out.svg --from {from}")).current_dir(&folder), cause);
    }
    assert_refused(topo("--from -").stdin(File::open("/dev/zero").unwrap()), "larger than 1 MiB");
    assert!(!folder.join("out.svg").exists());
}

#[test]
fn the_picture_is_well_formed_whatever_the_names() {
    let (folder, file, nic) = (scratch("picture"), "a<b>&\x1b\u{ffff}.txt", "</text><script>&\"'--]]>");
    let matrix = fs::read_to_string(format!("{SAMPLES}/pairs.txt")).unwrap();
    fs::write(folder.join(file), matrix.replace("ib_left", nic)).unwrap();
    assert!(!printed(topo("--svg out.svg --from").arg(file).current_dir(&folder)).contains('\x1b'));
    let svg = fs::read_to_string(folder.join("out.svg")).unwrap();
    assert!(!svg.contains(|character: char| character == '\u{ffff}' || character.is_control() && character != '\n'));
    let (mut reader, mut texts) = (quick_xml::Reader::from_str(&svg), Vec::new());
    loop {
        match reader.read_event().unwrap() {
            Event::Start(tag) if tag.name().0 == "text" => {
                let span = reader.read_to_end(tag.name()).unwrap();
                let text = &svg[span.start as usize..span.end as usize];
                texts.push(quick_xml::escape::unescape(text).unwrap().trim().to_owned());
            }
            Event::Eof => break,
            _ => {}
        }
    }
    for text in [nic, "GPU3", "NV4", "NUMA1", "Advice"] {
        assert!(texts.iter().any(|own| own == text), "{text}: {texts:?}");
    }
}

#[test]
fn a_picture_that_cannot_be_written_is_an_error_and_costs_no_file() {
    let folder = scratch("unwritable");
    fs::write(folder.join("host.txt"), "GPU0 X\n").unwrap();
    for (path, cause) in [("no/out.svg", "No such file"), (".", "it is a folder"), ("host.txt", "it holds something")] {
        let cause = format!("cannot write the picture to `{path}`: {cause}");
        assert_refused(topo(&format!("--from host.txt --svg {path}")).current_dir(&folder), &cause);
    }
    assert_eq!(fs::read_to_string(folder.join("host.txt")).unwrap(), "GPU0 X\n");
    let full = start(&mut topo("--from pcie8 --svg /dev/full")).end();
    assert!(full.code == Some(1) && full.stderr.contains("No space left"), "{full:?}");
}
