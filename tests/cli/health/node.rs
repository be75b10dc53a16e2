//! Simulated GPU nodes: one in a sandbox, or one for each host of a cluster.

use serde_json::Value;

use super::faults::{FUNCTIONS, Fault};
use crate::fleet::cluster::Cluster;
use crate::sandbox::{Ran, Sandbox};
use crate::suite::machine::{H100, Machine, copy_stand_ins};

/// Its measurement lasts until the GPUs have been sampled, and sets off the faults that come `later`.
pub fn recipe() -> String {
    format!(
        "[step.load]
         run = '''{FUNCTIONS}
         cd $SANDBOX; [[ ! -e during ]] || . ./during
         until [[ -e sampled ]]; do sleep 0.05; done; rm sampled; echo rate=100'''
         timeout = 100
         [step.speed]
         from = 'load'
         extract = 'rate=(?<rate>.+)'"
    )
}

/// Four H100s and two active ports, with the recipe as `r.toml`.
pub fn node(plant: &str) -> Machine {
    let mut machine = Machine::nvidia(4, H100);
    machine.set_env("STAND_IN_AT_ONCE", "any");
    machine.write("r.toml", recipe());
    machine.sh(&format!("bash stand-ins/machine/node.sh 4 2; {FUNCTIONS} {plant}"));
    machine
}

/// Makes each host of a cluster such a node, and gives the flag that has `pipe` use them.
pub fn simulate(cluster: &Cluster, plants: &[&str]) -> String {
    let shared = format!("{}/bed/shared", cluster.root());
    cluster.sh(&format!("rm -rf {shared}/*"));
    copy_stand_ins(cluster, &shared);
    for (index, plant) in plants.iter().enumerate() {
        let folder = format!("{shared}/node{}", index + 1);
        cluster.sh(&format!(
            "mkdir {folder}; cd {folder}; ln -s ../stand-ins .
             bash stand-ins/machine/toolkit.sh cuda; bash stand-ins/machine/node.sh 4 2; {FUNCTIONS} {plant}"
        ));
    }
    let (name, capability, mib) = H100;
    cluster.write(
        "bed/shared/simulate",
        format!(
            "export SANDBOX={shared}/$(hostname); unset CUDA_VISIBLE_DEVICES
             export PATH=$SANDBOX/bin:$PATH PIPE_SYSFS=$SANDBOX/sys PIPE_KMSG=$SANDBOX/kmsg CUDA_HOME=$SANDBOX/toolkit
             export LD_LIBRARY_PATH=$SANDBOX/stand-ins/driver/lib
             export STAND_IN_COUNT=4 STAND_IN_NAME='{name}' STAND_IN_CAPABILITY={capability} STAND_IN_MIB={mib} STAND_IN_AT_ONCE=any\n"
        ),
    );
    format!("--prelude '. {shared}/simulate'")
}

/// The verdict that a command has printed as JSON.
pub struct Verdicts(pub Value);

impl Verdicts {
    #[track_caller]
    pub fn of(ran: &Ran) -> Verdicts {
        Verdicts(serde_json::from_str(&ran.stdout).unwrap_or_else(|_| panic!("{}", ran.stderr)))
    }

    pub fn of_run(sandbox: &Sandbox, arguments: &str, exit: i32) -> Verdicts {
        let ran = sandbox.pipe(&format!("{arguments} --format json"));
        assert_eq!(ran.code, exit, "{}", ran.stderr);
        Verdicts::of(&ran)
    }

    /// The findings above a note: of one host, or of all.
    pub fn serious(&self, host: Option<&str>) -> Vec<&Value> {
        let is_wanted =
            |it: &&Value| it["severity"] != "note" && host.is_none_or(|host| it["host"] == host);
        self.0["findings"].as_array().unwrap().iter().filter(is_wanted).collect()
    }

    /// The host has one finding for each of these faults, and no other.
    #[track_caller]
    pub fn has_just(&self, host: Option<&str>, faults: &[&Fault]) {
        let findings = self.serious(host);
        let texts: Vec<_> = findings.iter().map(|it| (&it["severity"], &it["text"])).collect();
        for fault in faults {
            let is_it = |finding: &&Value| {
                let text = finding["text"].as_str().unwrap();
                let is_told = text.starts_with(fault.part) && text.contains(fault.cause);
                is_told && finding["severity"] == fault.severity && finding["action"].is_string()
            };
            assert!(findings.iter().any(is_it), "{host:?} with `{}` has {texts:#?}", fault.plant);
        }
        assert_eq!(findings.len(), faults.len(), "{host:?} has {texts:#?}");
    }
}
