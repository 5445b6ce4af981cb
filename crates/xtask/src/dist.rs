//! Builds what a release offers for download.
//!
//! Invariant: the checksums are written last, once the unpacked archive and the image have worked.

use std::env::consts::ARCH;
use std::path::{self, Path, PathBuf};
use std::process::Command;
use std::{env, fs};

use anyhow::{Context, Result, ensure};

use crate::command::{cargo, output, succeed, workspace};
use crate::image;

const VERSION: &str = env!("CARGO_PKG_VERSION");
/// The first with C11's threads, which librdkafka uses: RHEL 8, Debian 10, Ubuntu 20.04.
const GLIBC: &str = "2.28";
const CHECKSUMS: &str = "SHA256SUMS";

pub(crate) fn run(out: &Path) -> Result<()> {
    ensure!(cfg!(target_os = "linux"), "a release is built on Linux");
    let target_dir =
        env::var_os("CARGO_TARGET_DIR").map_or(workspace().join("target"), PathBuf::from);
    let (target_dir, out) = (path::absolute(target_dir)?, path::absolute(out)?);
    let stage = target_dir.join("dist-stage");
    if stage.exists() {
        fs::remove_dir_all(&stage)?;
    }
    fs::create_dir_all(&out)?;
    let name = format!("kdelay-{VERSION}-linux-{ARCH}");
    let files = [format!("{name}.tar.gz"), format!("{name}.oci.tar")];

    fill(&stage.join(&name), &build(&target_dir)?)?;
    let mut tar = Command::new("tar");
    tar.current_dir(&stage).args(["--owner=0", "--group=0", "--numeric-owner", "--sort=name"]);
    succeed(tar.arg("-czf").arg(out.join(&files[0])).arg(&name))?;
    fs::remove_dir_all(stage.join(&name))?;
    succeed(Command::new("tar").current_dir(&stage).arg("-xzf").arg(out.join(&files[0])))?;
    let binary = stage.join(&name).join("kdelay");
    try_out(&binary)?;
    image::build(&binary, &stage, &out.join(&files[1]), &format!("kdelay:{VERSION}"))?;

    let checksums = output(Command::new("sha256sum").current_dir(&out).args(&files))?;
    fs::write(out.join(CHECKSUMS), checksums)?;
    eprintln!("{}, {} and {CHECKSUMS} are in {}", files[0], files[1], out.display());
    Ok(())
}

/// zig links against an older glibc than this machine's.
fn build(target_dir: &Path) -> Result<PathBuf> {
    output(&mut cargo("zigbuild --help")).context("run `pip install cargo-zigbuild ziglang`")?;
    // librdkafka has OIDC only if its configure script can link one call to a libcurl, and zig does
    // not look at the system's. The binary links the vendored one.
    let stub = target_dir.join("dist-libcurl");
    fs::create_dir_all(&stub)?;
    fs::write(stub.join("curl.c"), "void curl_global_init(void) {}\n")?;
    let mut cc = Command::new("cc");
    succeed(cc.current_dir(&stub).args(["-shared", "-nostdlib", "-o", "libcurl.so", "curl.c"]))?;

    let target = format!("{ARCH}-unknown-linux-gnu");
    let mut build =
        cargo(&format!("zigbuild --locked --release --package kdelay --target {target}.{GLIBC}"));
    build.env("CARGO_TARGET_DIR", target_dir).env("CARGO_PROFILE_RELEASE_STRIP", "symbols");
    build.env("LDFLAGS", format!("-L{}", stub.display())).env("PKG_CONFIG_LIBDIR", &stub);
    succeed(build.env_remove("OPENSSL_NO_VENDOR"))?;
    Ok(target_dir.join(target).join("release/kdelay"))
}

fn fill(directory: &Path, binary: &Path) -> Result<()> {
    let (completions, pages) = (directory.join("completions"), directory.join("man/man1"));
    [&completions, &pages].into_iter().try_for_each(fs::create_dir_all)?;
    fs::copy(binary, directory.join("kdelay"))?;
    for file in ["README.md", "LICENSE-APACHE", "LICENSE-MIT"] {
        fs::copy(workspace().join(file), directory.join(file))?;
    }
    fs::copy(
        workspace().join("crates/kdelay/console/vendor/LICENSE"),
        directory.join("LICENSE-PREACT"),
    )?;
    for (shell, file) in [("bash", "kdelay.bash"), ("fish", "kdelay.fish"), ("zsh", "_kdelay")] {
        fs::write(
            completions.join(file),
            output(Command::new(binary).args(["completions", shell]))?,
        )?;
    }
    succeed(Command::new(binary).arg("man").arg(pages))
}

fn try_out(binary: &Path) -> Result<()> {
    succeed(Command::new(binary).arg("demo"))?;
    // It checks the settings, and connects to nothing.
    let mut doctor = Command::new(binary);
    doctor.args(["doctor", "--requirements"]).env_clear();
    for setting in [
        "security.protocol=sasl_ssl",
        "sasl.mechanism=OAUTHBEARER",
        "sasl.oauthbearer.method=oidc",
        "sasl.oauthbearer.client.id=a",
        "sasl.oauthbearer.client.secret=a",
        "sasl.oauthbearer.token.endpoint.url=https://127.0.0.1:1",
        "compression.type=zstd",
    ] {
        doctor.args(["-X", setting]);
    }
    output(&mut doctor).map(drop).context("librdkafka was built without TLS, OIDC or zstd")
}
