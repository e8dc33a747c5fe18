// SPDX-License-Identifier: GPL-2.0 OR MIT

//! One boot that runs many commands, and judges each.

use mlxrs_lab::{build, Config, Driver, Event, GuestConfig, Kernel, Lab, Stage, Status, Stream};
use std::time::Duration;

const PATIENCE: Duration = Duration::from_secs(300);

fn bare() -> Config {
    Config {
        guests: vec![GuestConfig {
            provider: Default::default(),
            driver: Driver::C,
            ..GuestConfig::default()
        }],
        hca: false,
        until: Stage::Boot,
        cpus: 1,
        ..Config::default()
    }
}

#[test]
fn each_job_has_its_own_output_status_and_timeout() {
    let lab = Lab::boot(&bare()).unwrap();
    let run = |script| lab.shell(0, script).unwrap().wait(PATIENCE).unwrap();

    let stuck = lab.shell(0, "sleep 601 & printf started; wait").unwrap();
    let started = Event::Output(Stream::Stdout, b"started".into());
    assert_eq!(stuck.next_event(PATIENCE).unwrap(), Some(started));

    let output = run("printf out; printf err >&2; exit 3");
    assert_eq!(output.status, Status::Exited(3));
    assert_eq!((&*output.stdout, &*output.stderr), ("out", "err"));
    assert_eq!(run("kill -KILL $$").status, Status::Exited(137));
    assert!(run("sleep 600 &").status.success());
    let counted = run("seq 100000").stdout;
    assert!(counted.lines().map(str::parse).eq((1..=100_000).map(Ok)));

    let missing = lab.spawn(0, &["no-such"]).unwrap().wait(PATIENCE).unwrap();
    assert_eq!(missing.status, Status::Exited(127));
    assert_eq!(missing.stderr, "no-such: command not found\n");
    assert!(lab.spawn(1, &["true"]).is_err());

    let timed_out = stuck.wait(Duration::from_millis(1)).unwrap();
    assert_eq!(timed_out.status, Status::TimedOut);
    let gone = run("while pgrep -fx 'sleep 601'; do sleep 0.1; done");
    assert!(gone.status.success());

    let early = lab.await_kernel_log(0, "a milestone", Duration::ZERO);
    assert!(early.unwrap_err().to_string().contains("did not log"));
    assert!(run("echo a milestone >/dev/kmsg").status.success());
    lab.await_kernel_log(0, "a milestone", PATIENCE).unwrap();
    assert_eq!(lab.shutdown().unwrap(), []);
}

#[test]
fn the_debug_kernel_catches_each_kind_of_fault() {
    let module = build::module(Kernel::Debug, "tools/lab/tests/faulty").unwrap();
    let config = Config {
        kernel: Kernel::Debug,
        files: vec![module.join("faulty.ko")],
        ..bare()
    };
    let lab = Lab::boot(&config).unwrap();
    let run = |script: &str| {
        let output = lab.shell(0, script).unwrap().wait(PATIENCE).unwrap();
        assert!(output.status.success(), "{output:?}");
        lab.check().unwrap()
    };
    let commit = |fault| {
        run(&format!(
            "echo {fault} >/sys/module/faulty/parameters/fault"
        ))
    };

    assert_eq!(run("insmod /lab/faulty.ko"), []);
    for (fault, report) in [
        ("lock-inversion", "circular locking dependency"),
        ("sleep-in-atomic", "sleeping function called"),
        ("use-after-free", "KASAN: slab-use-after-free"),
        ("unmap-wrong-size", "DMA memory with different size"),
        ("warn", "faulty.c"),
    ] {
        let findings = commit(fault);
        let found = findings.iter().any(|it| it.message.contains(report));
        assert!(found, "{fault}: {findings:#?}");
    }

    assert_eq!(commit("leak"), []);
    let leaks = lab.shutdown().unwrap();
    assert!(!leaks.is_empty());
    for leak in leaks {
        assert!(format!("{leak:#}").contains("[faulty]"), "{leak:#}");
    }
}
