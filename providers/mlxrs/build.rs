// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Generates the bindings to libibverbs' private interface, whose headers are not installed.
//!
//! `RDMA_CORE` names the source of the libibverbs that is linked. Without it, `scripts/rdma-core`
//! fetches the source of the installed one.

use std::error::Error;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};
use std::{env, fs};

type Result<T = ()> = std::result::Result<T, Box<dyn Error>>;

/// Each `cfg`, with the function and the parameter that later releases added to it.
const PROBES: [(&str, &str, &str); 3] = [
    ("context_fds", "ibv_cmd_get_context(", "fd_arr"),
    ("cq_provider_attr", "ibv_cmd_create_cq_ex(", "prov_attr"),
    ("qp_driver_attrs", "ibv_cmd_create_qp_ex2(", "*driver"),
];

fn output(command: &mut Command) -> Result<String> {
    let output = command.stderr(Stdio::inherit()).output();
    match output.map_err(|error| format!("cannot run {command:?}: {error}"))? {
        output if output.status.success() => Ok(String::from_utf8(output.stdout)?),
        _ => Err(format!("{command:?} failed").into()),
    }
}

fn read(source: &Path, file: &str) -> Result<String> {
    let path = source.join(file);
    println!("cargo::rerun-if-changed={}", path.display());
    Ok(fs::read_to_string(&path).map_err(|error| format!("{}: {error}", path.display()))?)
}

fn between<'a>(text: &'a str, start: &str, end: &str) -> Result<&'a str> {
    let found = text
        .split_once(start)
        .and_then(|(_, rest)| rest.split_once(end));
    Ok(found.ok_or(format!("rdma-core has no `{start}`"))?.0)
}

/// Lays the headers out as rdma-core's own build does, and writes the two that it generates.
fn arrange_headers(source: &Path, include: &Path, version: &str) -> Result {
    let _ = fs::remove_dir_all(include);
    fs::create_dir_all(include.join("kernel-abi"))?;
    fs::create_dir(include.join("infiniband"))?;
    symlink(source.join("kernel-headers/rdma"), include.join("rdma"))?;
    let verbs = source.join("kernel-headers/rdma/ib_user_ioctl_verbs.h");
    let own = fs::read_dir(source.join("libibverbs"))?.flatten();
    for path in own.map(|entry| entry.path()).chain([verbs]) {
        let name = path.file_name().unwrap_or_default();
        symlink(&path, include.join("infiniband").join(name))?;
    }
    let config = format!("#define IBVERBS_PABI_VERSION {version}\n#define HAVE_TYPEOF 1\n");
    fs::write(include.join("config.h"), config)?;

    // Each structure of the kernel's becomes a macro, with which requests repeat its fields.
    let abi = read(source, "kernel-headers/rdma/ib_user_verbs.h")?;
    let macros = abi.split("\nstruct ").skip(1).filter_map(|text| {
        let (name, fields) = text.split_once("\n}")?.0.split_once(" {")?;
        Some(format!(
            "#define _STRUCT_{name} struct {{ {} }}\n",
            fields.replace('\n', " ")
        ))
    });
    let macros: Vec<_> = macros.collect();
    Ok(fs::write(
        include.join("kernel-abi/ib_user_verbs.h"),
        macros.concat(),
    )?)
}

fn main() -> Result {
    println!("cargo::rerun-if-env-changed=RDMA_CORE");
    println!("cargo::rerun-if-changed=bindings.h");
    let source = match env::var_os("RDMA_CORE") {
        Some(path) => fs::canonicalize(path)?,
        None => {
            println!("cargo::rerun-if-changed=/usr/include/infiniband/verbs.h");
            output(&mut Command::new("../../scripts/rdma-core"))?
                .trim_end()
                .into()
        }
    };
    let out = PathBuf::from(env::var("OUT_DIR")?);
    let cmake = read(&source, "CMakeLists.txt")?;
    let version = between(&cmake, "set(IBVERBS_PABI_VERSION \"", "\"")?;
    arrange_headers(&source, &out.join("include"), version)?;

    let driver = read(&source, "libibverbs/driver.h")?;
    for (name, function, parameter) in PROBES {
        println!("cargo::rustc-check-cfg=cfg({name})");
        if between(&driver, function, ";")?.contains(parameter) {
            println!("cargo::rustc-cfg={name}");
        }
    }

    // The bindings assert each structure's size and the offset of each field.
    let mut bindings = output(
        Command::new("bindgen")
            .args(["bindings.h", "--rust-target=1.82", "--no-prepend-enum-name"])
            .args(["--no-doc-comments", "--with-derive-default"])
            .arg("--allowlist-item=_?(ibv|verbs|mlx4|mthca)_.*|rdma_driver_id|VERBS_MATCH_.*|IBV_LINK_LAYER_.*")
            .args(["--", "-w", "-I"])
            .arg(out.join("include"))
            .arg("-I")
            .arg(&source),
    )?;
    bindings += &format!("pub use self::verbs_register_driver_{version} as verbs_register_driver;");
    fs::write(out.join("bindings.rs"), bindings)?;
    println!("cargo::rustc-link-lib=ibverbs");
    Ok(())
}
