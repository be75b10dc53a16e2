//! A sandbox with stand-ins for GPUs, their compilers and the upstream repositories.

use std::ops::{Deref, DerefMut};
use std::sync::OnceLock;

use crate::sandbox::{Sandbox, repository};

pub struct Machine(pub Sandbox);

/// A GPU's name, compute capability and memory in MiB.
pub type Model = (&'static str, &'static str, u32);

pub const A100: Model = ("NVIDIA A100-SXM4-80GB", "8.0", 81920);
pub const H100: Model = ("NVIDIA H100 80GB HBM3", "9.0", 81559);
pub const B200: Model = ("NVIDIA B200", "10.0", 183_359);
pub const L4: Model = ("NVIDIA L4", "8.9", 23034);

/// Copies the stand-ins into a folder, with the GPU's libraries built.
pub fn copy_stand_ins(sandbox: &Sandbox, folder: &str) {
    static LIBRARIES: OnceLock<[(&str, Vec<u8>); 3]> = OnceLock::new();
    let source = repository("tests/cli/suite/stand-ins");
    sandbox.sh(&format!("cp -r '{source}' {folder}"));
    let build = |(name, file): (&'static str, &str)| {
        let driver = if file == "cuda.c" { "" } else { "libcuda.so.1" };
        let flags = format!("-std=c2x -shared -fPIC -pthread -Wl,-soname,{name}");
        sandbox.sh(&format!("cc {flags} '{source}/driver/{file}' {driver} -o {name}"));
        (name, std::fs::read(sandbox.path(name)).unwrap())
    };
    let sources = [
        ("libcuda.so.1", "cuda.c"),
        ("libcublasLt.so.12", "cublasLt.c"),
        ("libnccl.so.2", "nccl.c"),
    ];
    for (name, content) in LIBRARIES.get_or_init(|| sources.map(build)) {
        let place = if *name == "libcuda.so.1" { "driver/lib" } else { "driver" };
        sandbox.write(&format!("{folder}/stand-ins/{place}/{name}"), content);
    }
}

impl Machine {
    pub fn without_gpus() -> Machine {
        let sandbox = Sandbox::new();
        copy_stand_ins(&sandbox, ".");
        Machine(sandbox)
    }

    pub fn nvidia(count: usize, (name, capability, mib): Model) -> Machine {
        let mut machine = Machine::with_toolkit("cuda", "CUDA_HOME");
        machine.install("nvidia-smi", "bin/nvidia-smi");
        machine.write("kmsg", "");
        let driver = format!("{}/stand-ins/driver/lib", machine.root());
        machine.set_env("LD_LIBRARY_PATH", &driver);
        machine.set_env("STAND_IN_COUNT", &count.to_string());
        machine.set_env("STAND_IN_NAME", name);
        machine.set_env("STAND_IN_CAPABILITY", capability);
        machine.set_env("STAND_IN_MIB", &mib.to_string());
        machine
    }

    /// MI300X cards, as the kernel's files describe them, after the CPU's node.
    pub fn amd(count: usize) -> Machine {
        let machine = Machine::with_toolkit("rocm", "ROCM_PATH");
        let node = |number: usize| format!("sys/class/kfd/kfd/topology/nodes/{number}/properties");
        machine.write(&node(0), "simd_count 0\n");
        for index in 0..count {
            let (minor, location) = (128 + index, (0x20 + index) << 8);
            machine.write(
                &node(index + 1),
                format!("simd_count 1216\ngfx_target_version 90402\nlocation_id {location}\ndrm_render_minor {minor}\n"),
            );
            let device = format!("sys/class/drm/renderD{minor}/device");
            machine.write(&format!("{device}/product_name"), "AMD Instinct MI300X");
            machine.write(&format!("{device}/mem_info_vram_total"), (192u64 << 30).to_string());
        }
        machine
    }

    /// The compiler is not on the PATH, as is usual.
    fn with_toolkit(kind: &str, home: &str) -> Machine {
        let mut machine = Machine::without_gpus();
        machine.sh(&format!("bash stand-ins/machine/toolkit.sh {kind}"));
        let toolkit = format!("{}/toolkit", machine.root());
        machine.set_env(home, &toolkit);
        machine
    }

    /// The toolkit gets the stand-in for NCCL's library.
    pub fn with_nccl(self) -> Machine {
        self.sh("cp stand-ins/driver/libnccl.so.2 toolkit/lib64/");
        self
    }

    /// Lists an NVIDIA GPU in the kernel's files, at the place where the stand-in's tool has it.
    pub fn put_on_bus(&self, gpu: usize) {
        let folder = format!("sys/bus/pci/devices/0000:1{gpu}:00.0");
        self.write(&format!("{folder}/vendor"), "0x10de\n");
        self.write(&format!("{folder}/class"), "0x030200\n");
    }

    pub fn facts(&self) -> serde_json::Value {
        serde_json::from_str(&self.pipe("facts --format json").exits(0).stdout).unwrap()
    }

    pub fn install(&self, tool: &str, path: &str) {
        self.sh(&format!("install -D -m 755 stand-ins/machine/{tool}.sh {path}"));
    }

    /// Puts a stand-in repository in place of GitHub's `OWNER/NAME`, and gives its commit.
    pub fn upstream(&self, address: &str) -> String {
        let folder = format!("stand-ins/{}", address.split_once('/').unwrap().1);
        self.stand_in_for(&format!("https://github.com/{address}"), &folder);
        self.commit(&folder)
    }

    /// The command lines of the stand-ins that start with this, since `forget_calls`.
    pub fn calls(&self, start: &str) -> Vec<String> {
        let all = self.read_so_far("calls").replace(&self.root(), "");
        all.lines().filter(|line| line.starts_with(start)).map(String::from).collect()
    }

    pub fn forget_calls(&self) {
        self.write("calls", "");
    }
}

impl Deref for Machine {
    type Target = Sandbox;

    fn deref(&self) -> &Sandbox {
        &self.0
    }
}

impl DerefMut for Machine {
    fn deref_mut(&mut self) -> &mut Sandbox {
        &mut self.0
    }
}
