//! Builds the last stage of `deploy/Dockerfile` around a finished binary, which needs no registry.

use std::path::Path;
use std::process::Command;

use anyhow::Result;

use crate::command::{output, succeed, workspace};

/// Writes an OCI archive, once the demo has run in a container. All else stays in `stage`.
pub(crate) fn build(binary: &Path, stage: &Path, archive: &Path, tag: &str) -> Result<()> {
    let (deploy, files) = (workspace().join("deploy"), stage.join("image"));
    succeed(Command::new(deploy.join("image-files")).arg(binary).arg(&files))?;
    let buildah = |args: &[&str]| {
        let mut buildah = Command::new("buildah");
        buildah.arg("--root").arg(stage.join("storage")).arg("--runroot").arg(stage.join("run"));
        buildah.args(["--storage-driver", "vfs"]).args(args);
        buildah
    };
    let context = format!("files={}", files.display());
    let mut build = buildah(&["build", "--quiet", "--tag", tag, "--build-context", &context]);
    output(build.arg("--file").arg(deploy.join("Dockerfile")).arg(&files))?;

    let container = output(&mut buildah(&["from", "--pull-never", tag]))?;
    let demo = ["run", "--isolation", "chroot", container.trim(), "kdelay", "demo"];
    let destination = format!("oci-archive:{}:{tag}", archive.display());
    let result = succeed(&mut buildah(&demo))
        .and_then(|()| succeed(&mut buildah(&["push", "--quiet", tag, &destination])));
    // Without root, only buildah may remove the files that belong to the image's user.
    output(&mut buildah(&["rmi", "--force", tag]))?;
    result
}
