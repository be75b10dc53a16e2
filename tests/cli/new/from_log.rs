//! `pipe new --from-log`, on small logs in the formats of well-known programs.

use proptest::prelude::*;

use crate::sandbox::{Sandbox, seeded};

/// The recipe that is proposed for `log` makes this table of it, less `samples` and `status`.
#[track_caller]
fn assert_table(log: &str, table: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    sandbox.write("log", log);
    sandbox.pipe("new r --from-log log").exits(0);
    let found = sandbox.pipe("run r.toml --format csv").exits(0).stdout;
    let found = found.replace(",samples,status", "").replace(",1,ok", "");
    assert_eq!(found, table, "{}", sandbox.read("r.toml"));
    sandbox
}

#[test]
fn columns_take_their_names_and_units_from_the_header() {
    let log = "\
# rank 0 pid 41 on node-1 device 0
#    size   count   type    time   busbw  #wrong
#     (B)  (elements)       (us)  (GB/s)
     1024     256  float   12.50    0.16       0
     2048     512  float      13    0.32       0
# Avg bus bandwidth : 0.24
";
    let sandbox = assert_table(log, "size,time,busbw\n1024,12.5,0.16\n2048,13,0.32\n");
    sandbox.pipe("show").shows("2 KiB").shows("GB/s");

    // A later value that is no number keeps its row.
    sandbox.write("log", log.replace("0.32", "nan"));
    assert_eq!(sandbox.pipe("run r.toml --format csv").exits(0).column("busbw"), ["0.16", ""]);
}

#[test]
fn titles_can_have_several_words() {
    assert_table(
        "Array size = 80.0 MiB\nFunction    Best Rate MB/s  Avg time\nCopy:  9100.5  0.018\nScale:  8200.5  0.020\n",
        "function,best_rate,avg_time\nCopy,9100.5,0.018\nScale,8200.5,0.02\n",
    );
}

#[test]
fn labels_name_fields_and_headings_become_keys() {
    let block = |length: u32, fast: f64| {
        format!(
            "### mask=True, length={length} ###\nfused fwd: {fast} TFLOPs/s, bwd: 2.5 TFLOPs/s\nplain fwd: 1.5 TFLOPs/s, bwd: 0.5 TFLOPs/s\n"
        )
    };
    assert_table(
        &(block(512, 7.5) + &block(1024, 9.5)),
        "mask,length,name,fwd,bwd
True,512,fused,7.5,2.5
True,512,plain,1.5,0.5
True,1024,fused,9.5,2.5
True,1024,plain,1.5,0.5
",
    );
}

#[test]
fn units_that_vary_are_converted() {
    assert_table(
        "small read   900.0 us\nlarge random write   1.5 ms\n",
        "name,time\nsmall read,900\nlarge random write,1500\n",
    );
}

#[test]
fn a_report_of_single_figures_is_one_row() {
    let log = "tool 1.0.20\nThreads: 4\nThreads started!\n\n  events per second:  2,666.64\n  total time:  1.5s\n  events:  2672\n";
    let sandbox = assert_table(log, "events_per_second,total_time\n2666.64,1.5\n");
    assert!(sandbox.read("r.toml").contains("events_per_second = { better = \"higher\" }"));
}

#[test]
fn one_line_is_enough() {
    assert_table("-----\n 81.25\n", "value\n81.25\n");
    assert_table("64\t32\t1.5\t90.25\n", "n,n_2,value,value_2\n64,32,1.5,90.25\n");
    assert_table("op=copy n=4 time_us=7\n", "op,n,time_us\ncopy,4,7\n");
    assert_table("it's [done] {{ in }} 3.5 s\n", "time\n3.5\n");
}

#[test]
fn equal_lines_are_pooled() {
    let sandbox = assert_table("took 3.0 ms\ntook 9.0 ms\ntook 4.0 ms\n", "time\n4\n");
    assert!(sandbox.read("r.toml").contains("pool = \"median\""));
}

#[test]
fn names_that_pipe_has_taken_are_avoided() {
    assert_table(
        "host=a gpu=0 range=1.5\nhost=a gpu=1 range=2.5\nhost=b gpu=0 range=3.5\n",
        "host_name,gpu_name,range_name\na,0,1.5\na,1,2.5\nb,0,3.5\n",
    );
}

#[test]
fn csv_and_tables_with_bars_are_read_by_their_header() {
    let table = "kind,m,gflops\na,8,10.5\na,16,20.5\nb,8,30\n";
    assert_table(&format!("starting\n{table}"), table);
    assert_table(
        "| model | tokens/s |\n|---|---|\n| tiny 1B | 90.5 |\n| big 7B | 20.5 |\n",
        "model,tokens_s\ntiny 1B,90.5\nbig 7B,20.5\n",
    );
}

#[test]
fn matrices_are_told_apart_by_their_titles() {
    let matrix = |way: &str| format!("{way} matrix (GB/s)\n  D\\D  0  1\n  0  1.5  2.5\n\n");
    assert_table(
        &(matrix("read") + &matrix("write")),
        "title,row,column,value
read matrix (GB/s),0,0,1.5
read matrix (GB/s),0,1,2.5
write matrix (GB/s),0,0,1.5
write matrix (GB/s),0,1,2.5
",
    );
}

#[test]
fn json_gives_its_rates_and_times() {
    let job = |name: &str, bw: u32| {
        format!(
            r#"{{"name": "{name}", "error": 0, "read": {{"bw": {bw}, "lat_ns": {{"mean": 2.5}}}}, "write": {{"bw": 0}}}}"#
        )
    };
    assert_table(
        &format!("a note\n{{\"version\": 3.3,\n\"jobs\": [{}, {}]}}\n", job("a", 7), job("b", 9)),
        "name,read_bw,read_lat_ns_mean\na,7,2.5\nb,9,2.5\n",
    );
    assert_table("{\"n\": 1, \"qps\": 5}\n{\"n\": 2, \"qps\": 8}\n", "n,qps\n1,5\n2,8\n");
}

#[test]
fn line_chooses_among_the_offers() {
    let sandbox = Sandbox::new();
    sandbox.write("log", "setup took 2.5 s\nread 10.5 GB/s\nwrite 20.5 GB/s\nbye\n");
    sandbox.pipe("new a --from-log log").exits(0).shows("write").says("--line 1 ");
    sandbox.pipe("new b --from-log log --line 1").exits(0).shows("2.5").says("--line 2 ");
    sandbox.pipe("new c --from-log log --line 4").exits(1).says("line 4 of log");
    assert!(!sandbox.path("c.toml").exists());
}

#[test]
fn the_command_stays_as_it_was_typed_and_without_one_stdin_cannot_run() {
    let sandbox = Sandbox::new();
    sandbox
        .sh(r#"echo '1.5 GB/s' | $PIPE new a --from-log - --run "echo '2.5 GB/s'; : '{{ x }}'""#);
    assert_eq!(sandbox.pipe("run a.toml --format csv").exits(0).column("bandwidth"), ["2.5"]);
    sandbox.sh("echo '1.5 GB/s' | $PIPE new b --from-log -");
    sandbox.pipe("run b.toml").exits(1).says("put the command");
}

#[test]
fn a_log_without_figures_writes_nothing() {
    let sandbox = Sandbox::new();
    for log in [&b""[..], b"no figures here\n", b"\xff\x00\x01"] {
        sandbox.write("log", log);
        sandbox.pipe("new r --from-log log").exits(1).says("found no figures");
    }
    sandbox.pipe("new r --from-log absent").exits(2).says("absent");
    assert!(!sandbox.path("r.toml").exists());
}

#[rustfmt::skip]
const PIECES: [&str; 32] = [
    "0", "1", "2.5", "-3e4", "1,000.5", "N/A", "a", "time", "GPU0", "GPU1", "é", "GB/s", "µs", "%", " ",
    " ", "  ", "\t", "\n", "\n", ":", "=", ",", "|", "│", "(", ")", "'", "\\", "#", "{\"a\":", "}",
];

proptest! {
    #![proptest_config(seeded(40))]

    #[test]
    fn whatever_is_proposed_reads_its_log(
        pieces in prop::collection::vec(prop::sample::select(&PIECES[..]), 1..60),
        copies in 1..3usize,
    ) {
        let sandbox = Sandbox::new();
        sandbox.write("log", (pieces.concat() + "\n").repeat(copies));
        match sandbox.pipe("new r --from-log log") {
            ran if ran.code == 0 => sandbox.pipe("extract r.toml log").exits(0),
            ran => ran.exits(1).says("found no figures"),
        };
    }
}

#[test]
fn a_decimal_comma_does_not_split_a_number() {
    assert_table("rate: 21,7 GB/s\n", "rate\n21.7\n");
}
