//! What the shipped recipes make of logs with further columns, lost rows and failures that exit 0.

use crate::sandbox::{Ran, Sandbox};

fn extract(recipe: &str, log: &str) -> Ran {
    let sandbox = Sandbox::new();
    sandbox.write("saved.log", format!("{log}\n"));
    sandbox.pipe(&format!("extract {recipe} saved.log --format csv"))
}

const HEADER: &str = "# size count type redop root time algbw busbw #wrong";
const ROW: &str = "1024 256 float sum -1 9.5 1.5 2.5 0";
const FOOTER: &str = "# Out of bounds values : 0 OK";

#[test]
fn nccl_columns_are_found_by_their_header() {
    for (header, row) in [
        ("time algbw busbw #wrong", "8.5 3.5 4.5 0"),
        ("time algbw busbw #wrong timestamp", "8.5 3.5 4.5 0 2031-05-06 07:08:09"),
        ("i_min i_max time algbw busbw #wrong i_min i_max", "1 2 8.5 3.5 4.5 0 1 2"),
        ("time algbw busbw #wrong algo proto nchannels", "8.5 3.5 4.5 0 RING LL 4"),
    ] {
        for recipe in ["nccl", "rccl"] {
            let ran = extract(recipe, &format!("{HEADER} {header}\n{ROW} {row}\n{FOOTER}"));
            ran.exits(0).shows("1024,4.5,3.5,8.5,1,ok").never_says("warning");
        }
    }
}

#[test]
fn a_row_that_a_debug_line_has_split_is_reported() {
    let split = "2048 512 float sum -1one:7:7 [0] NCCL INFO text\n 9.5 1.5 2.5 0 8.5 3.5 4.5 0";
    let log = format!("{HEADER} time algbw busbw #wrong\n{ROW} 8.5 3.5 4.5 0\n{split}\n{FOOTER}");
    extract("nccl", &log).exits(0).says("like a row that cannot be read").says("2048 512");
}

#[test]
fn a_crash_or_an_impossible_figure_in_a_saved_log_fails() {
    let nccl = |row: &str| format!("{HEADER} time algbw busbw #wrong\n{ROW} {row}\n{FOOTER}");
    let gemm = |row: &str| format!("8192 8192 8192 1 {row}");
    for (recipe, log, words) in [
        ("nccl", nccl("8.5 3.5 4.5 0") + "\nSegmentation fault", "Segmentation fault"),
        ("nccl", nccl("8.5 3.5 4.5 12"), "wrong results at 1024"),
        ("nccl", nccl("0 inf inf 0"), "no rate"),
        ("gemm-cublaslt", gemm("861.6 1276.1\nCUDA error: out of memory"), "CUDA error"),
        ("gemm-cublaslt", gemm("0.002 549755813.9"), "no GPU reaches"),
        ("gemm-cublaslt", gemm("861.6 12"), "does not go with"),
        ("gemm-hipblaslt", "m,n,k,hipblaslt-Gflops,us\n8,8,8,-4194.3,-1".to_owned(), "a rate of"),
        ("multichase", " 0.000".to_owned(), "no load takes"),
    ] {
        extract(recipe, &log).exits(1).says(words);
    }
    extract("gemm-cublaslt", &gemm("861.6 1276.1")).exits(0);
}

#[test]
fn failures_that_exit_0_fail_the_step() {
    let hipblaslt = "m,n,k,hipblaslt-Gflops,norm_error\n8,8,8,5000,";
    let fio = r#"{"jobs": [{"jobname": "a", "job options": {"rw": "read", "bs": "4k"},
        "read": {"bw_bytes": 4096, "iops": 1}, "write": {"bw_bytes": 0, "iops": 0}}]}"#;
    let iperf3 = |rate: u32| {
        format!(
            r#"{{"start": {{"test_start": {{"num_streams": 1}}}},
               "end": {{"sum_received": {{"bits_per_second": {rate}}}}}}}"#
        )
    };
    let stream = |first: &str| {
        let rest = ["Mul", "Add", "Triad", "Dot"].map(|name| format!("{name} 5.000 0.1\n"));
        format!("Function MB/s Min\nCopy {first} 0.1\n{}", rest.concat())
    };
    let flash = "Flash2 fwd: 1.00 TFLOPs/s, bwd: 1.00 TFLOPs/s, fwd + bwd: 1.00 TFLOPs/s";
    let shape = "### causal=True, headdim=64, batch_size=2, seqlen=8192 ###";
    for (recipe, good, bad, words) in [
        ("gemm-hipblaslt", format!("{hipblaslt}2e-5"), format!("{hipblaslt}0.9"), "norm error"),
        (
            "gemm-hipblaslt",
            format!("{hipblaslt}0"),
            format!("rocblaslt warning: No paths matched /a/*co\n{hipblaslt}0"),
            "No paths matched",
        ),
        ("fio", fio.to_owned(), format!("fio: pid=7, got signal=9\n{fio}"), "got signal"),
        ("iperf3", format!("{0}\n{0}", iperf3(8)), iperf3(0), "not a byte"),
        ("iperf3", iperf3(8), format!("{}\n{}", iperf3(8), iperf3(9)), "other values"),
        ("stream", stream("5.000"), stream("inf"), "no rate for Copy"),
        (
            "hbm",
            stream("5.000"),
            format!("FAILED validation of sum\n{}", stream("5.000")),
            "FAILED",
        ),
        ("flash-attention --set all=true", format!("{shape}\n{flash}"), flash.to_owned(), "shape"),
    ] {
        extract(recipe, &good).exits(0).never_says("warning");
        extract(recipe, &bad).exits(1).says(words);
    }
}

#[test]
fn a_saved_all_to_all_log_gives_the_figures_that_were_checked() {
    let log = |first_line: &str, wrong: &str| {
        format!(
            "{first_line}\n{HEADER} time algbw busbw #wrong\n{ROW} 8.5 3.5 4.5 {wrong}\n{FOOTER}"
        )
    };
    for (first_line, wrong, busbw) in [
        ("# Collective test starting: alltoall_perf", "0", "2.5"),
        ("#", "N/A", "2.5"),
        ("# Collective test starting: all_gather_perf", "0", "4.5"),
    ] {
        assert_eq!(
            extract("nccl-collectives", &log(first_line, wrong)).exits(0).column("busbw"),
            [busbw]
        );
    }
}

#[test]
fn fio_jobs_take_their_keys_from_the_global_options_too() {
    let log = r#"{"global options": {"rw": "randread", "bs": "4k"}, "jobs": [{"jobname": "a",
        "job options": {"bs": "8k"}, "read": {"bw_bytes": 1048576, "iops": 128}, "write": {"bw_bytes": 0, "iops": 0}}]}"#;
    extract("fio", log).exits(0).shows("randread,8k,1,128,");
}
