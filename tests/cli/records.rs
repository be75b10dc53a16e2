//! Records that are written without a run, so that every byte of them is known.

mod released;

use serde_json::{Value, json};

use crate::sandbox::Sandbox;

/// What one machine has measured: the table `bench.copy`, with a row for each GPU.
#[derive(Clone)]
pub struct Measured {
    pub name: String,
    pub gpu_model: &'static str,
    /// For each GPU, its rate in GB/s.
    pub rates: Vec<f64>,
    pub repeat: u32,
    pub gates: Value,
    /// The cause with which the last execution has failed.
    pub failure: Option<&'static str>,
    pub exit: Option<u8>,
}

fn bus_id(device: usize) -> String {
    format!("0000:{:02x}:00.0", 0x18 + 0x10 * device)
}

fn bare_run(exit: Option<u8>) -> Value {
    json!({
        "format": 1,
        "pipe": "0.1.0",
        "name": "bench",
        "command": ["pipe", "run", "bench.toml"],
        "started": "2026-01-05T12:00:00Z",
        "ended": exit.map(|_| "2026-01-05T12:00:42Z"),
        "exit": exit,
        "recipes": [{ "name": "bench", "copy": "recipes/bench/bench.toml", "hash": "0123abcd" }],
    })
}

impl Measured {
    pub fn new(name: &str, rates: &[f64]) -> Measured {
        Measured {
            name: name.to_owned(),
            gpu_model: "NVIDIA H100",
            rates: rates.to_vec(),
            repeat: 3,
            gates: json!({}),
            failure: None,
            exit: Some(0),
        }
    }

    pub fn json(&self) -> Value {
        let (mut devices, mut points, mut executions) = (Vec::new(), Vec::new(), Vec::new());
        for (device, rate) in self.rates.iter().enumerate() {
            let keys = json!([device, bus_id(device)]);
            devices.push(json!({
                "index": device,
                "uuid": format!("GPU-{}-{device}", self.name),
                "bus_id": bus_id(device),
                "name": self.gpu_model,
            }));
            points.push(json!({ "point": device, "keys": keys, "repeat": self.repeat }));
            for execution in 1..=self.repeat {
                let rate = rate * (0.996 + 0.002 * f64::from(execution));
                let rate = (rate * 100.0).round() / 100.0;
                let time = (rate > 0.0).then(|| (1e5 / rate).round());
                executions.push(json!({
                    "recipe": "bench",
                    "step": "measure",
                    "point": device,
                    "variables": { "device": device, "bus_id": bus_id(device) },
                    "execution": execution,
                    "verdict": "ok",
                    "ran_well": true,
                    "command": "./copy",
                    "started": "2026-01-05T12:00:01Z",
                    "seconds": 1.5,
                    "stdout": "logs/out",
                    "stderr": "logs/err",
                    "rows": { "copy": [{ "keys": keys, "values": [time, rate] }] },
                }));
            }
        }
        if let (Some(cause), Some(last)) = (self.failure, executions.last_mut()) {
            last["verdict"] = json!("failed");
            last["failure"] = json!(cause);
            last["rows"] = json!({});
        }
        let mut run = bare_run(self.exit);
        run["facts"] = json!({
            "host.name": self.name,
            "gpu.name": self.gpu_model,
            "gpu.count": self.rates.len(),
            "gpu.driver": "580.1",
            "gpu.devices": devices,
        });
        run["recipes"][0]["tables"] = json!([{
            "recipe": "bench",
            "step": "copy",
            "from": "measure",
            "keys": [{ "name": "device" }, { "name": "bus_id" }],
            "zipped": [["device", "bus_id"]],
            "metrics": [
                { "name": "time", "unit": "us", "better": "lower" },
                { "name": "rate", "unit": "GB/s", "better": "higher" },
            ],
            "points": points,
            "gates": self.gates,
        }]);
        run["executions"] = json!(executions);
        run
    }

    pub fn write(&self, sandbox: &Sandbox, folder: &str) {
        write(sandbox, folder, &self.json());
    }
}

pub fn write(sandbox: &Sandbox, folder: &str, run: &Value) {
    sandbox.write(&format!("{folder}/run.json"), run.to_string());
}

/// Writes the hosts' own records, and the fleet's. It gives the fleet's, for a test to change.
pub fn write_fleet(sandbox: &Sandbox, folder: &str, hosts: &[Measured], exit: Option<u8>) -> Value {
    let mut ends = Vec::new();
    for host in hosts {
        host.write(sandbox, &format!("{folder}/hosts/{}", host.name));
        ends.push(json!({ "name": host.name, "exit": host.exit }));
    }
    let mut run = bare_run(exit);
    run["hosts"] = json!(ends);
    write(sandbox, folder, &run);
    run
}

/// Takes the lock by which a `pipe` shows that it is writing a record, until the file is dropped.
pub fn hold_as_its_writer(sandbox: &Sandbox, folder: &str) -> std::fs::File {
    use std::os::fd::AsRawFd;
    let path = sandbox.path(&format!("{folder}/events.jsonl"));
    let file = std::fs::File::options().write(true).open(path).unwrap();
    let first_byte =
        libc::flock { l_type: libc::F_WRLCK as _, l_whence: 0, l_start: 0, l_len: 1, l_pid: 0 };
    // SAFETY: the file is open, and the structure outlives the call.
    assert_eq!(unsafe { libc::fcntl(file.as_raw_fd(), libc::F_OFD_SETLK, &first_byte) }, 0);
    file
}

/// `n1`, `n2` and so on, each with one GPU at its rate.
pub fn hosts_at(rates: &[f64]) -> Vec<Measured> {
    let host = |(index, rate): (usize, &f64)| Measured::new(&format!("n{}", index + 1), &[*rate]);
    rates.iter().enumerate().map(host).collect()
}

/// Writes the record of a job that Slurm has not started, and has Slurm's commands say so.
pub fn write_queued(sandbox: &Sandbox, folder: &str) {
    let mut start = bare_run(None);
    start["event"] = json!("start");
    let job = json!({ "event": "job", "id": "77" });
    sandbox.write(&format!("{folder}/events.jsonl"), format!("{start}\n{job}\n"));
    sandbox.script("bin/squeue", "echo 'PENDING|Priority'");
}
