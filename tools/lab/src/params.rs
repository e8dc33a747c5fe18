// SPDX-License-Identifier: GPL-2.0 OR MIT

//! Checks module parameters against the modules that are to take them.

use crate::build::{self, Build, Image};
use crate::{BadOption, Config};
use anyhow::{anyhow, ensure, Context, Result};
use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::ops::RangeInclusive;
use std::path::{Path, PathBuf};
use std::process::Command;

/// A module's parameters by name, each with its type if the module declares one.
type Declared = BTreeMap<String, Option<String>>;

/// The parameters that the kernel takes for any module.
const UNIVERSAL: [&str; 2] = ["async_probe", "dyndbg"];

/// Fails with a [`BadOption`] for a parameter that a guest would refuse, or ignore.
pub(crate) fn check(config: &Config) -> Result<()> {
    let mut wanted = BTreeSet::new();
    for param in &config.module_params {
        let drivers = config.guests.iter().map(|guest| guest.module());
        let modules = drivers.map(|driver| param.module.as_deref().unwrap_or(driver));
        wanted.extend(modules.map(|module| (module, param.assignment.as_str())));
    }
    if wanted.is_empty() {
        return Ok(());
    }

    let kernel = Build::of(config);
    let image = build::image(kernel)?;
    let own = own_modules(config)?;
    // Those of mlxrs come last, since it has to be built.
    let mut wanted = Vec::from_iter(wanted);
    wanted.sort_by_key(|&(module, _)| module == "mlxrs");
    for (module, assignment) in wanted {
        let (name, value) = assignment.split_once('=').unwrap_or_default();
        let name = name.replace('-', "_");
        let verdict = if let Some(declared) = own.get(module) {
            accepts(declared, &name, value)
        } else if module == "mlxrs" && config.uses_mlxrs() {
            let read = |output: &Path| declared_by(&output.join("mlxrs.ko"));
            accepts(&build::driver_then(kernel, read)?, &name, value)
        } else if let Some(file) = loadable(&image, module)? {
            accepts(&declared_by(&file)?, &name, value)
        } else if is_built_in(&image, module, &name)? {
            Ok(())
        } else if module == "mlxrs" {
            Err(anyhow!("no guest has --driver rust"))
        } else {
            Err(anyhow!(
                "the {kernel} kernel has no such parameter built in and no module {module}, \
                 and no --module has that name"
            ))
        };
        let verdict = verdict.with_context(|| format!("cannot set {module}.{assignment}"));
        verdict.map_err(BadOption)?;
    }
    Ok(())
}

/// The name by which parameters refer to the module in `file`.
pub(crate) fn module_name(file: &Path) -> String {
    let stem = file.file_stem().unwrap_or_default();
    stem.to_string_lossy().replace('-', "_")
}

/// What the modules of `--module` declare, unless no parameter could be meant for one.
fn own_modules(config: &Config) -> Result<BTreeMap<String, Declared>> {
    let mut modules = BTreeMap::new();
    if config.module_params.iter().all(|it| it.module.is_none()) {
        return Ok(modules);
    }
    if config.uses_mlxrs() && config.modules.iter().any(|path| path.is_dir()) {
        // They are linked against its symbols.
        build::driver_then(Build::of(config), |_| Ok(()))?;
    }
    build::own_modules(config, |file| {
        modules.insert(module_name(file), declared_by(file)?);
        Ok(())
    })?;
    Ok(modules)
}

fn loadable(image: &Image, module: &str) -> Result<Option<PathBuf>> {
    let index = fs::read_to_string(image.modules.join("modules.dep"));
    let index = index.context("cannot read the kernel's modules.dep")?;
    let mut files = index.lines().filter_map(|line| line.split(':').next());
    let file = files.find(|file| module_name(Path::new(file)) == module);
    Ok(file.map(|file| image.modules.join(file)))
}

/// Whether a part of the kernel's image takes the parameter. Debian's packages have no list of
/// those, but the image holds the whole name of each.
fn is_built_in(image: &Image, module: &str, name: &str) -> Result<bool> {
    let pattern = match UNIVERSAL.contains(&name) {
        true => format!("^{module}$"),
        false => format!(r"\b{module}\.{name}(=|$)"),
    };
    let mut grep = Command::new("grep");
    grep.env("LC_ALL", "C")
        .args(["-qzE", &pattern.replace('_', "[-_]")]);
    Ok(grep.arg(&image.vmlinux).status()?.success())
}

fn declared_by(file: &Path) -> Result<Declared> {
    let mut declared = typed(modinfo(file, "parmtype")?.iter().map(String::as_str));
    // A parameter with a setter of its own has no type, and may have nothing but a symbol.
    let symbols = Command::new("nm").arg("-j").arg("--").arg(file).output()?;
    let symbols = String::from_utf8_lossy(&symbols.stdout);
    let described = modinfo(file, "parm")?;
    let names = described.iter().filter_map(|it| it.split(':').next());
    let bare = symbols
        .lines()
        .filter_map(|it| it.strip_prefix("__param_str_"));
    for name in names.chain(bare) {
        declared.entry(name.to_owned()).or_default();
    }
    Ok(declared)
}

/// Reads records of the form `NAME:TYPE`.
fn typed<'a>(records: impl Iterator<Item = &'a str>) -> Declared {
    let pairs = records.filter_map(|record| record.split_once(':'));
    pairs
        .map(|(name, kind)| (name.to_owned(), Some(kind.to_owned())))
        .collect()
}

/// The values of one field. A file that is no module has none.
pub(crate) fn modinfo(file: &Path, field: &str) -> Result<Vec<String>> {
    let mut modinfo = Command::new("modinfo");
    modinfo.args(["--null", "--field", field, "--"]).arg(file);
    let output = modinfo.output().context("cannot run modinfo")?;
    let text = String::from_utf8_lossy(&output.stdout);
    Ok(text.split_terminator('\0').map(str::to_owned).collect())
}

fn accepts(declared: &Declared, name: &str, value: &str) -> Result<()> {
    if UNIVERSAL.contains(&name) {
        return Ok(());
    }
    let kind = declared.get(name).with_context(|| {
        let names: Vec<_> = declared.keys().map(String::as_str).collect();
        match names.is_empty() {
            true => "that module has no parameters".to_owned(),
            false => format!("that module's parameters are {}", names.join(", ")),
        }
    })?;
    let kind = kind.as_deref().unwrap_or_default();
    if ["bool", "invbool", "bint"].contains(&kind) {
        // As kstrtobool() does, which reads two letters at most.
        let starts = ["y", "n", "t", "f", "e", "d", "1", "0", "on", "of"];
        let value = value.to_ascii_lowercase();
        let is_boolean = starts.iter().any(|start| value.starts_with(start));
        ensure!(is_boolean, "expected 0 or 1");
    } else if let Some(range) = range_of(kind) {
        ensure!(
            integer(value).is_some_and(|number| range.contains(&number)),
            "expected a whole number from {} to {}",
            range.start(),
            range.end()
        );
    }
    Ok(())
}

/// The values of an integer type, by its name in C's or in Rust's declaration of a parameter.
fn range_of(kind: &str) -> Option<RangeInclusive<i128>> {
    let (signed, bits) = match kind {
        "i8" => (true, 8),
        "byte" | "u8" => (false, 8),
        "short" | "i16" => (true, 16),
        "ushort" | "u16" => (false, 16),
        "int" | "i32" => (true, 32),
        "uint" | "hexint" | "u32" => (false, 32),
        "long" | "i64" | "isize" => (true, 64),
        "ulong" | "ullong" | "u64" | "usize" => (false, 64),
        _ => return None,
    };
    let least = if signed { -(1 << (bits - 1)) } else { 0 };
    Some(least..=least + (1 << bits) - 1)
}

/// Reads a number as the kernel does: with a sign, and a prefix for its base.
fn integer(text: &str) -> Option<i128> {
    let text = text.to_ascii_lowercase();
    let unsigned = text.strip_prefix(['-', '+']).unwrap_or(&text);
    let (digits, radix) = match unsigned.split_at_checked(2) {
        Some(("0x", digits)) => (digits, 16),
        Some(("0o", digits)) => (digits, 8),
        Some(("0b", digits)) => (digits, 2),
        _ if unsigned.starts_with('0') => (unsigned, 8),
        _ => (unsigned, 10),
    };
    let number = i128::from(u64::from_str_radix(digits, radix).ok()?);
    Some(if text.starts_with('-') {
        -number
    } else {
        number
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_must_suit_its_type() {
        for (kind, good, bad) in [
            ("bool", "1 0 Y n On OFF true False", "2 o maybe"),
            ("u8", "0 255 0xFF 0377 +7", "256 -1 0x100 08 1.5 4k"),
            ("int", "-2147483648 2147483647", "2147483648 --1 on"),
            ("ulong", "18446744073709551615", "18446744073709551616"),
        ] {
            let declared = typed([format!("a:{kind}").as_str()].into_iter());
            for value in good.split(' ') {
                assert!(accepts(&declared, "a", value).is_ok(), "{kind} {value}");
            }
            for value in bad.split(' ') {
                assert!(accepts(&declared, "a", value).is_err(), "{kind} {value}");
            }
        }
    }
}
