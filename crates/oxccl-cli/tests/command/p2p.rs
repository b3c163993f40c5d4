//! The link test, between CPU ranks and on a mock driver with four GPUs.

use std::path::PathBuf;
use std::process::{self, Command};
use std::sync::OnceLock;
use std::{fs, io};

use serde_json::{Value, json};

use crate::running::{Ended, OXCCL, assert_refused, oxccl, piped, start, text};

/// GPUs 0 and 1 have NVLink, and so have 2 and 3.
fn topology() -> String {
    let gpu = |gpu: usize| {
        let (own, peer) = (0xe0 + gpu, 0xe0 + (gpu ^ 1));
        format!(
            r#"<pci busid="0000:{own:x}:00.0" class="0x030200" link_speed="16.0 GT/s PCIe" link_width="16">
            <gpu dev="{gpu}" sm="80"><nvlink target="0000:{peer:x}:00.0" count="4" tclass="0x030200"/></gpu></pci>"#
        )
    };
    let cpu = |node: usize| format!(r#"<cpu numaid="{node}">{}{}</cpu>"#, gpu(2 * node), gpu(2 * node + 1));
    format!(r#"<system version="1">{}{}</system>"#, cpu(0), cpu(1))
}

/// The command on the mock driver, in which every function that the mock lacks fails.
fn on_mock(words: &str) -> Command {
    static FOLDER: OnceLock<PathBuf> = OnceLock::new();
    let folder = FOLDER.get_or_init(|| {
        let (folder, own) = (PathBuf::from(env!("CARGO_TARGET_TMPDIR")).join("mock-cuda"), env!("CARGO_MANIFEST_DIR"));
        let bindings = fs::read_to_string(format!("{own}/../oxccl-cuda/src/driver.rs")).unwrap();
        let names = bindings.lines().filter_map(|line| Some(line.strip_prefix("    cu")?.split_once('(')?.0));
        let stubs = names.map(|name| format!("__attribute__((weak)) int cu{name}(void) {{ return 801; }}\n"));
        fs::create_dir_all(&folder).unwrap();
        fs::write(folder.join("stubs.c"), stubs.collect::<String>()).unwrap();
        fs::write(folder.join("topology.xml"), topology()).unwrap();
        let mut cc = piped("cc");
        cc.current_dir(&folder).args(["-shared", "-fPIC", "-o", "libcuda.so.1", "stubs.c"]);
        let built = start(cc.arg(format!("{own}/tests/support/mock_cuda.c"))).end();
        assert_eq!(built.code, Some(0), "{}", built.stderr);
        folder
    });
    let mut command = oxccl(words);
    command.env("LD_LIBRARY_PATH", folder).env("OXCCL_TOPO_FILE", folder.join("topology.xml"));
    command
}

/// The link test under `oxccl run`.
fn launched(mut run: Command, words: &str) -> Ended {
    start(run.args([OXCCL, "p2p"]).args(words.split(' '))).end()
}

/// The one object of a run that must end with `code`.
fn object(ended: &Ended, code: i32) -> Value {
    assert_eq!((ended.code, text(ended).lines().count()), (Some(code), 1), "{}{}", text(ended), ended.stderr);
    serde_json::from_str(text(ended).trim_start_matches("[0] ")).unwrap()
}

fn column(rows: &Value, field: &str) -> Value {
    rows.as_array().unwrap().iter().map(|row| row[field].clone()).collect()
}

/// One field of the pairs in which rank 0 sends.
fn first_row(summary: &Value, field: &str) -> Value {
    let pairs = summary["pairs"].as_array().unwrap();
    pairs.iter().filter(|pair| pair["from"] == 0).map(|pair| pair[field].clone()).collect()
}

#[test]
fn the_figures_agree_with_each_other_and_are_in_bytes() {
    let summary = object(&start(&mut oxccl("p2p --device cpu --ranks 3 --sizes 64K,1001,64K --json")).end(), 0);
    assert_eq!(json!([summary["result"], summary["ranks"], summary["hosts"]]), json!(["PASS", 3, 1]));
    assert_eq!(column(&summary["sizes"], "total_bytes"), json!([6 * 1001, 6 * 65536]));
    assert_eq!(column(&summary["scaling"], "transfers"), json!([2, 6]));
    assert!(summary["saturated"].is_boolean());
    for row in summary["sizes"].as_array().unwrap() {
        let [total, time, gbps, mean] =
            ["total_bytes", "time_us", "aggregate_gbps", "mean_transfer_us"].map(|field| row[field].as_f64().unwrap());
        assert!((gbps * time * 1e3 / total - 1.0).abs() < 1e-9 && (6.0 * mean / time - 1.0).abs() < 1e-9, "{row}");
    }
    assert_eq!(column(&summary["pairs"], "to"), json!([1, 2, 0, 2, 0, 1]));
    let mut pair = summary["pairs"][0].as_object().unwrap().clone();
    assert!(["bandwidth_gbps", "latency_us"].iter().all(|&field| pair.remove(field).unwrap().as_f64().unwrap() > 0.0));
    pair.remove("slow").unwrap();
    let expected = json!({
        "from": 0, "to": 1, "link": "MEM", "path": "memory", "nominal_gbps": null, "nominal_is_assumed": false,
        "share_of_nominal": null, "forwarded": false, "check": "PASS",
    });
    assert_eq!(Value::from(pair), expected);
}

#[test]
fn without_a_gpu_it_says_so_and_tests_the_cpu_at_the_usual_sizes() {
    let ended = start(oxccl("p2p").env("CUDA_VISIBLE_DEVICES", "")).end();
    assert!(ended.code == Some(0) && ended.stderr.starts_with("oxccl: warning: testing CPU ranks"), "{ended:?}");
    let rows = text(&ended).lines().filter(|line| line.ends_with(" PASS"));
    assert_eq!(rows.map(|row| row.split_whitespace().nth(1).unwrap()).collect::<Vec<_>>(), ["8", "16", "32"]);
    assert!(text(&ended).ends_with("\nPASS: all 2 pairs delivered their own patterns.\n"), "{}", text(&ended));
}

#[test]
fn every_gpu_takes_part_and_pairs_without_peer_access_are_named() {
    let picture = format!("{}/p2p-{}.svg", env!("CARGO_TARGET_TMPDIR"), process::id());
    let ended = start(on_mock("p2p --sizes 4K --json --svg").arg(&picture)).end();
    let summary = object(&ended, 0);
    assert!(ended.stderr.starts_with("oxccl: warning: no peer access for 2 of 12 pairs (0->3, 3->0)"), "{ended:?}");
    assert_eq!(summary["members"][3]["bus_id"], "0000:e3:00.0");
    assert_eq!(first_row(&summary, "link"), json!(["NV4", "SYS", "SYS"]));
    assert_eq!(first_row(&summary, "path"), json!(["nvlink", "pcie", "host"]));
    assert_eq!(first_row(&summary, "nominal_gbps"), json!([100.0, 32.0, 32.0]));
    let svg = fs::read_to_string(&picture).unwrap();
    assert!(svg.contains("4 threads on 4 GPUs (Mock GPU)") && svg.matches("\nNV4 ").count() == 4);
    fs::remove_file(picture).unwrap();
}

#[test]
fn without_its_topology_file_it_warns_and_tests_links_of_no_known_class() {
    let ended = start(on_mock("p2p --ranks 2 --sizes 4K --json").env("OXCCL_TOPO_FILE", "absent.xml")).end();
    assert_eq!(first_row(&object(&ended, 0), "link"), json!(["?"]));
    assert_eq!(ended.stderr.matches("cannot read the topology file `absent.xml`").count(), 1, "{ended:?}");
}

#[test]
fn a_transfer_that_is_corrupted_misrouted_or_lost_fails_its_pair_alone() {
    for (fault, cause) in
        [("flip", "byte 4098 is"), ("misroute", "it holds what rank 1 had for rank 0"), ("drop", "nothing arrived")]
    {
        let ended = start(on_mock("p2p --ranks 3 --sizes 4099 --json").env("MOCK_FAULT", fault)).end();
        let summary = object(&ended, 1);
        assert_eq!(column(&summary["pairs"], "check"), json!(["PASS", "PASS", "PASS", "FAIL", "PASS", "PASS"]));
        assert_eq!(
            (column(&summary["scaling"], "check"), &summary["result"]),
            (json!(["PASS", "FAIL"]), &json!("FAIL"))
        );
        let words = ["oxccl: the check failed", "0000:e1:00.0) to rank 2", cause];
        assert!(words.iter().all(|words| ended.stderr.contains(words)), "{}", ended.stderr);
    }
}

#[test]
fn gpus_of_other_hosts_and_processes_that_share_no_memory_are_reached_through_the_host() {
    // Ranks 0 and 2 are each the first of their host, and so have the same GPU.
    let summary = object(&launched(on_mock("run -n 3 --hosts 2"), "--sizes 1100001 --json"), 0);
    assert_eq!(column(&summary["members"], "host"), json!(["host0", "host0", "host1"]));
    assert_eq!(column(&summary["members"], "shares_gpu_with"), json!([[2], [], [0]]));
    assert_eq!(first_row(&summary, "link"), json!(["NV4", "NET"]));
    assert_eq!(first_row(&summary, "path"), json!(["host", "network"]));
}

#[test]
fn under_a_launcher_a_floor_that_is_missed_fails_the_job_after_the_whole_report() {
    let passed = launched(oxccl("run -n 2 --hosts 2"), "--device cpu --sizes 4K --min-gbps 0.000001");
    assert!(passed.code == Some(0) && text(&passed).contains("2 processes on the CPU of 2 hosts"), "{passed:?}");
    let failed = launched(oxccl("run -n 3 --hosts 2"), "--device cpu --sizes 4K --min-gbps 1000000");
    assert!(failed.code == Some(1) && failed.stderr.contains("host0 is slow all over"), "{failed:?}");
    assert!(text(&failed).lines().last().unwrap().starts_with("[0] FAIL: 6 of 6 pairs"), "{}", text(&failed));
}

#[test]
fn ranks_with_different_arguments_are_named() {
    let script = r#"exec "$0" p2p --device cpu --sizes "$((OXCCL_RANK + 1))""#;
    let ended = start(oxccl("run -n 2 --hosts 2 sh -c").args([script, OXCCL])).end();
    assert!(
        ended.code == Some(2) && ended.stderr.contains("rank 1 on host1 has `--device cpu --sizes 2`"),
        "{ended:?}"
    );
}

#[test]
fn bad_input_gets_one_line_that_names_the_cause() {
    let many: Vec<_> = (1..=65).map(|size| size.to_string()).collect();
    let no_gpu = |words: &str| {
        let mut command = oxccl(words);
        command.env("CUDA_VISIBLE_DEVICES", "");
        command
    };
    for (mut command, cause) in [
        (no_gpu("p2p --ranks 1"), "from 2 to 256"),
        (no_gpu("p2p --ranks 257"), "from 2 to 256"),
        (no_gpu("p2p --sizes 0"), "from 1 B to 64 GiB"),
        (no_gpu(&format!("p2p --sizes {}", many.join(","))), "at most 64 sizes"),
        (no_gpu("p2p --min-gbps 100Gbit"), "12.5 for 100 Gbit/s"),
        (no_gpu("p2p --min-gbps -1"), "gigabytes a second"),
        (no_gpu("p2p --min-gbps nan"), "gigabytes a second"),
        (no_gpu("p2p --svg /nonexistent/p2p.svg"), "cannot write the picture"),
        (no_gpu("p2p --device cuda"), "--device cuda needs a GPU"),
        (no_gpu("p2p --device cpu --ranks 256 --sizes 64G"), "use smaller --sizes"),
        (on_mock("p2p --sizes 1G"), "cannot allocate 6 GiB on device"),
    ] {
        assert_refused(&mut command, cause);
    }
}

#[test]
fn a_reader_that_has_left_ends_the_run_quietly() {
    let (_, closed) = io::pipe().unwrap();
    let ended = start(oxccl("p2p --device cpu --sizes 8").stdout(closed)).end();
    assert_eq!((ended.code, &*ended.stderr), (Some(141), ""));
}
