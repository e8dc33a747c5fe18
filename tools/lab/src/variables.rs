// SPDX-License-Identifier: GPL-2.0 OR MIT

//! The environment that a guest's init reads from the lab, before the agent starts.

use crate::build::Build;
use crate::wiring::Wiring;
use crate::{Config, Link, Provider};
use std::time::UNIX_EPOCH;

/// A line of `NAME=VALUE` for each variable, and then an empty one.
pub(crate) fn of_guest(config: &Config, wiring: &Wiring, index: usize) -> String {
    let guest = config.guests[index];
    let now = UNIX_EPOCH.elapsed().unwrap_or_default();
    let [first, second] = match config.rxe_guests.contains(&index) {
        true => [Link::Ethernet; 2],
        false => config.links,
    };
    let interface = match first {
        Link::Infiniband => "ib0",
        Link::Ethernet => "eth0",
    };
    let mut lines = vec![
        format!("LAB_GUEST={index}"),
        format!("LAB_GUESTS={}", config.guests.len()),
        format!("LAB_CHIP={}", config.chip_name(index)),
        format!("LAB_LINKS={first},{second}"),
        format!("LAB_INTERFACE={interface}"),
        format!("LAB_DRIVER={}", guest.driver),
        format!("LAB_KERNEL={}", Build::of(config)),
        // These are for init alone.
        format!("adapters={}", wiring.of_guest(index).count()),
        format!("now={}", now.as_secs_f64().round()),
        format!("share={}", config.share.is_some()),
        format!("share_rw={}", config.share_rw.is_some()),
    ];
    if guest.provider == Provider::Rust {
        lines.push("RDMAV_DRIVERS=/lab/libmlxrs".into());
    }
    if let Some(ports) = wiring.ports.get(index) {
        for (name, guids) in [("CABLED", &ports.cabled), ("MANAGED", &ports.managed)] {
            let guids: Vec<_> = guids.iter().map(|it| format!("{it:016x}")).collect();
            lines.push(format!("LAB_{name}={}", guids.join(",")));
        }
    }
    if config.uses_mlxrs() {
        lines.push("LAB_MODULE=/lab/mlxrs.ko".into());
        lines.push(format!("LAB_MODULE_PARAMS={}", for_insmod(config, index)));
    }
    lines.join("\n") + "\n\n"
}

fn for_insmod(config: &Config, guest: usize) -> String {
    let mut params: Vec<_> = config.params_of("mlxrs", guest).collect();
    // Only the emulator is known to have the command that this guards. A parameter can be given
    // only once.
    let given = |text: &&str| text.replace('-', "_").starts_with("srq_resize=");
    if config.passthrough.is_none() && !params.iter().any(given) {
        params.push("srq_resize=1");
    }
    params.join(" ")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn srq_growth_is_on_for_the_emulator_unless_the_user_decides() {
        let mut config = Config::default();
        let params = |texts: [&str; 2]| texts.map(|text| text.parse().unwrap()).into();
        config.module_params = params(["a=1", "mlxrs.b=2"]);
        assert_eq!(for_insmod(&config, 0), "a=1 b=2 srq_resize=1");
        config.module_params = params(["srq-resize=0", "ib_core.b=2"]);
        assert_eq!(for_insmod(&config, 0), "srq-resize=0");
        config.module_params.clear();
        config.passthrough = "3A:00.0".parse().ok();
        assert_eq!(for_insmod(&config, 0), "");
    }
}
