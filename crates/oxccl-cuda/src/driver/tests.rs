//! Loading, against mock drivers that `cc` compiles.

use std::process::{self, Command};
use std::sync::atomic::{AtomicU32, Ordering};
use std::{env, fs};

use super::*;

/// Loads a driver of the given version, in which each of `symbols` returns `code`.
fn load_mock(version: u32, symbols: &[&str], code: i32) -> Result<Driver> {
    let mut source = format!(
        r#"int cuDriverGetVersion(int *out) {{ *out = {version}; return 0; }}
        int cuGetErrorName(int code, const char **out) {{ *out = code == 2 ? "MOCK_FULL" : 0; return code != 2; }}
        int cuGetErrorString(int code, const char **out) {{ *out = code == 2 ? "no room" : 0; return code != 2; }}"#
    );
    source.extend(symbols.iter().map(|name| format!("int {name}(unsigned first) {{ return {code}; }}\n")));

    // The dynamic loader knows a library by its path, so each mock needs its own.
    static NEXT: AtomicU32 = AtomicU32::new(0);
    let folder = env::temp_dir().join(format!("oxccl-mock-{}-{}", process::id(), NEXT.fetch_add(1, Ordering::Relaxed)));
    fs::create_dir_all(&folder).unwrap();
    fs::write(folder.join("mock.c"), source).unwrap();
    let built = Command::new("cc").current_dir(&folder).args(["-shared", "-fPIC", "-o", "mock.so", "mock.c"]).status();
    let driver = Driver::load(folder.join("mock.so").as_os_str());
    fs::remove_dir_all(&folder).unwrap();
    assert!(built.unwrap().success());
    driver
}

#[test]
fn a_missing_library_is_named() {
    let message = Driver::load("/nonexistent/libcuda.so.1".as_ref()).err().unwrap().to_string();
    assert!(message.starts_with("cannot load the CUDA driver: /nonexistent/libcuda.so.1"), "{message}");
}

#[test]
fn an_old_driver_is_told_the_version_needed_though_it_lacks_symbols() {
    for (number, version) in [(11080, "11.8"), (12000, "12.0")] {
        assert_eq!(
            load_mock(number, &[], 0).err().unwrap().to_string(),
            format!("the NVIDIA driver supports CUDA {version}; update it for CUDA 12.1 or later")
        );
    }
}

#[test]
fn drivers_from_12_1_load_without_the_optional_function() {
    for (number, major, minor) in [(12010, 12, 1), (13000, 13, 0)] {
        assert_eq!(load_mock(number, SYMBOLS, 0).unwrap().version, Version { major, minor });
    }
}

#[test]
fn a_missing_function_is_named() {
    let message = load_mock(12010, &["cuInit"], 0).err().unwrap().to_string();
    assert!(message.contains("cuDeviceGetCount"), "{message}");
}

#[test]
fn a_driver_without_devices_says_so() {
    assert_eq!(load_mock(12010, SYMBOLS, 100).err(), Some(Error::NoDevice));
}

#[test]
fn a_failed_call_gives_its_function_and_the_drivers_words() {
    let error = load_mock(12010, SYMBOLS, 2).err().unwrap();
    assert_eq!(error.to_string(), "cuInit failed with MOCK_FULL (2): no room");
    assert!(matches!(error, Error::Call { code: 2, .. }));
}

#[test]
fn a_code_that_the_driver_cannot_describe_is_still_reported() {
    let error = load_mock(12010, SYMBOLS, 12345).err().unwrap();
    assert_eq!(error.to_string(), "cuInit failed with an unknown error (12345): no description");
}
