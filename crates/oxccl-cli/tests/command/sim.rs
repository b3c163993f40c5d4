//! `oxccl sim`. The predictions have their own tests, in `oxccl-sim`.

use std::fs;
use std::path::Path;
use std::process::Command;

use quick_xml::events::Event;
use serde_json::{Value, json};

use crate::running::{assert_refused, oxccl, printed};

const SAMPLES: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../oxccl-topo/tests/samples");

fn sim(words: &str) -> Command {
    let mut command = oxccl(&format!("sim {words}"));
    command.current_dir(SAMPLES);
    command
}

fn objects(command: &mut Command) -> Vec<Value> {
    printed(command.arg("--json")).lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}

fn first_time(words: &str) -> f64 {
    objects(&mut sim(words))[0]["time_us"].as_f64().unwrap()
}

#[test]
fn people_get_every_algorithm_both_choices_and_the_limit_as_a_prediction() {
    let text = printed(&mut sim("all_reduce --topo cpu --hosts 34 --bytes 34M"));
    assert!(text.starts_with("Prediction for all_reduce of 34 MiB (f32 sum) on 34 ranks\n"), "{text}");
    for words in [
        "34 hosts from the preset cpu, with 1 CPU rank and 1 NIC of 10 Gbit/s each.",
        "time_us  busbw_gbps  steps  sent per rank",
        "\nsliced direct ",
        "\nring +",
        " tree ",
        " butterfly ",
        "\nhierarchical (",
        "* the library's choice; + its choice without the same bits\n\nOn these links the library chooses ",
        "Without the same bits (OXCCL_REPRODUCIBLE=0) it chooses ring, limited by 0:NIC0-network.",
    ] {
        assert!(text.contains(words), "{words}: {text}");
    }
    assert!(printed(&mut sim("barrier --topo pcie8")).contains("limited by the latency of 1 step."));
}

#[test]
fn a_small_bandwidth_keeps_three_digits() {
    // 4 bytes in 10 ms.
    let text = printed(&mut sim("broadcast --topo cpu --hosts 2 --bytes 4 --latency-us 10000 --algo direct"));
    assert!(text.contains(" 0.000000400 "), "{text}");
}

#[test]
fn programs_get_an_object_for_each_row() {
    let lines = objects(&mut sim("all_reduce --topo nvswitch8 --bytes 8M"));
    let names: Vec<_> = lines.iter().map(|line| &line["algorithm"]).collect();
    assert_eq!(names, ["direct", "ring", "tree", "butterfly", "hierarchical"]);
    let expected = json!({
        "prediction": true, "method": "simulation", "call": "all_reduce", "ranks": 8, "hosts": 1, "bytes": 8 << 20,
        "type": "f32", "op": "sum", "root": null, "schedule": "ring", "steps": 14, "bytes_sent_per_rank": 14 << 20,
        "same_bits": false, "chosen": false, "chosen_without_same_bits": false, "choice": "direct",
        "choice_without_same_bits": "direct", "choice_through_host": null, "network": null,
    });
    let ring = &lines[1];
    expected.as_object().unwrap().iter().for_each(|(key, value)| assert_eq!(ring.get(key), Some(value), "{key}"));
    let number = |key: &str| ring[key].as_f64().unwrap();
    assert!((number("busbw_gbps") * number("time_us") * 1e3 - f64::from(14 << 20)).abs() < 1.0);
    assert!((number("busbw_gbps") / number("algbw_gbps") - 1.75).abs() < 1e-9);
    assert!(number("model_us") > 0.0 && ring["limiting_link"].as_str().unwrap().contains("NVSwitch"));

    let trees = objects(&mut sim("all_reduce --topo nvswitch8 --bytes 8M --algo tree --all-schedules"));
    assert_eq!(trees.iter().map(|line| &line["schedule"]).collect::<Vec<_>>(), ["sliced tree", "tree", "double tree"]);
}

#[test]
fn presets_and_files_give_their_ranks_and_say_what_is_assumed() {
    for (host, ranks) in [("nvswitch8", 16), ("nvswitch16", 32), ("pcie8", 16), ("nvlink-pairs4", 8), ("pairs.txt", 8)]
    {
        let line = objects(&mut sim(&format!("all_gather --topo {host} --hosts 2 --bytes 1K"))).remove(0);
        assert_eq!((&line["ranks"], &line["bytes"]), (&json!(ranks), &json!(1024)));
        assert!(line["notes"].to_string().contains("through host memory") && line["choice_through_host"].is_string());
        assert_eq!(line["notes"].to_string().contains("gives no NIC's rate"), host == "pairs.txt");
    }
    let is_warned = |words: &str| printed(&mut sim(&format!("barrier {words}"))).contains("silent on NVLink");
    assert_eq!(["--topo bare.xml", "--topo bare.xml --nvlinks 12"].map(is_warned), [true, false]);
}

#[test]
fn each_option_for_the_links_has_its_effect() {
    let between_hosts = "all_to_all --topo nvswitch8 --hosts 2 --bytes 64M --algo direct";
    let on_one_host = "all_to_all --topo nvswitch8 --bytes 256M --algo direct";
    for (usual, options, factor) in [
        (between_hosts, "--nics 2", 4.0),
        (between_hosts, "--nic-gbps 50", 4.0),
        (between_hosts, "--slow-link 1:NIC5=1.5", 1.5),
        // Under half the rate, its ranks leave it for the port beside it.
        (between_hosts, "--slow-link 1:NIC5=10", 2.0),
        (between_hosts, "--slow-link 1:network", 2.0),
        (on_one_host, "--slow-link GPU2-NVSwitch=5", 5.0),
        (on_one_host, "--slow-rank 7=3", 3.0),
        (on_one_host, "--nvlinks 6", 2.0),
        ("all_to_all --topo cpu --hosts 2 --bytes 64M", "--ranks-per-host 3", 3.0),
    ] {
        let found = first_time(&format!("{usual} {options}")) / first_time(usual);
        assert!((found / factor - 1.0).abs() < 0.1, "{options}: {found}");
    }
    assert!((1000.0..1050.0).contains(&first_time("barrier --topo cpu --hosts 2 --latency-us 1000")));
}

#[test]
fn it_says_when_another_algorithm_would_beat_the_choice() {
    // The library does not know that a rank is slow, and some algorithms give it fewer messages.
    let is_told = |words: &str| printed(&mut sim(words)).contains("keeps the same bits and is");
    let usual = "all_reduce --topo cpu --hosts 8 --bytes 64 --all-schedules";
    assert_eq!([usual, &format!("{usual} --slow-rank 7=100")].map(is_told), [false, true]);
}

#[test]
fn past_1024_ranks_it_says_that_it_estimates() {
    let words = "all_reduce --topo nvswitch8 --hosts 129 --bytes 1G";
    assert!(printed(&mut sim(words)).contains("The cost model's estimate, not a simulation"));
    let lines = objects(&mut sim(words));
    assert!(lines.len() >= 5 && lines.iter().all(|line| line["method"] == "estimate" && line["steps"].is_null()));
    let largest = printed(&mut sim("all_to_all --topo cpu --hosts 100000 --bytes 1G"));
    assert!(largest.contains("on 100000 ranks") && largest.contains("do not fit: butterfly."), "{largest}");
}

#[test]
fn bad_input_gets_one_line_with_the_cause() {
    for (words, cause) in [
        ("barrier --topo nvswitch9", "neither a file nor a preset; the presets are nvswitch8, "),
        ("barrier --topo ../../Cargo.toml", "cannot read a topology from `../../Cargo.toml`: line "),
        ("sendrecv --topo pcie8", "use all_reduce, "),
        ("all_reduce --topo pcie8", "needs a size"),
        ("all_reduce --topo pcie8 --bytes -1", "write a size like"),
        ("all_reduce --topo pcie8 --bytes 1 --op xor", "f32 has no operator `xor`"),
        ("all_to_all --topo pcie8 --bytes 1 --algo ring", "ring cannot run all_to_all: use one of direct, butterfly"),
        ("broadcast --topo pcie8 --bytes 1 --root 8", "there is no rank 8"),
        ("barrier --topo cpu", "at least 2 ranks"),
        ("barrier --topo cpu --ranks-per-host 257", "room for 256 ranks"),
        ("barrier --topo cpu --hosts 2 --nvlinks 2", "needs a host with GPUs"),
        ("barrier --topo pcie8 --hosts 0", "from 1 to 100000"),
        ("barrier --topo pcie8 --hosts 12501", "more than the limit of 100000 ranks"),
        ("barrier --topo pcie8 --hosts 2 --nics 0", "at least one NIC"),
        ("barrier --topo pcie8 --hosts 2 --nic-gbps nan", "from 0.001 to 100000"),
        ("barrier --topo pcie8 --slow-rank 8", "the ranks are 0 to 7"),
        ("barrier --topo pcie8 --slow-rank 1=0.5", "from 1 to 1000000"),
        ("barrier --topo pcie8 --slow-rank 1 --slow-rank 1=3", "rank 1 is made slow twice"),
        ("barrier --topo pcie8 --slow-link 1:NUMA0-NUMA1", "there is no host 1"),
        ("barrier --topo pcie8 --slow-link GPU0-GPU1", "no link `GPU0-GPU1`; it has NUMA0-NUMA1, "),
        ("barrier --topo pcie8 --svg no/such.svg", "cannot write the picture"),
    ] {
        assert_refused(&mut sim(words), cause);
    }
}

#[test]
fn the_picture_is_well_formed_and_has_every_row() {
    let path = Path::new(env!("CARGO_TARGET_TMPDIR")).join("sim.svg");
    let _ = fs::remove_file(&path);
    let lines = objects(sim("all_reduce --topo nvlink-pairs4 --hosts 2 --bytes 1M --svg").arg(&path));
    let svg = fs::read_to_string(path).unwrap();
    let mut reader = quick_xml::Reader::from_str(&svg);
    while reader.read_event().unwrap() != Event::Eof {}
    assert!(svg.contains("Prediction for all_reduce of 1 MiB") && svg.contains(" GB/s"));
    // Once for its time, and once for its bandwidth.
    assert!(lines.iter().all(|line| svg.matches(line["schedule"].as_str().unwrap()).count() >= 2));
}
