# install.ps1 [URL|FOLDER]: installs adit @VERSION@ on Windows, as a command and as a provider.
# The argument is where the release's files are. The program goes to $env:ADIT_INSTALL_DIR, or else %LOCALAPPDATA%\Programs\adit.
param([string] $Source)
$ErrorActionPreference = 'Stop'
$ProgressPreference = 'SilentlyContinue'

$archive = 'adit_@VERSION@_windows_amd64.tar.gz'
$sums = '@SUMS@'
$line = $sums -split '\r?\n' | Where-Object { $_.EndsWith($archive) }
if (-not $line) { throw 'adit @VERSION@ has no build for Windows.' }
$wanted = $line.Substring(0, 64)

if (-not $Source -and $PSScriptRoot -and (Test-Path -LiteralPath (Join-Path $PSScriptRoot $archive))) { $Source = $PSScriptRoot }
if (-not $Source) { $Source = '@URL@' }
if (-not $Source) { throw 'Give the URL that this script came from as its argument.' }

$work = Join-Path ([IO.Path]::GetTempPath()) ([IO.Path]::GetRandomFileName())
New-Item -ItemType Directory -Path $work | Out-Null
try {
    $file = Join-Path $work $archive
    if ($Source -match '^https?://') {
        Invoke-WebRequest -UseBasicParsing -TimeoutSec 600 -Uri "$($Source.TrimEnd('/'))/$archive" -OutFile $file
    } else {
        Copy-Item -LiteralPath (Join-Path $Source $archive) -Destination $file
    }
    $found = (Get-FileHash -Algorithm SHA256 -LiteralPath $file).Hash
    if ($found -ne $wanted) { throw "$archive has the SHA-256 $found, and should have $wanted. Nothing was installed." }

    # Git's tar, which may come first on PATH, takes a drive's letter for a host.
    Push-Location -LiteralPath $work
    tar -xzf $archive adit.exe
    Pop-Location
    if ($LASTEXITCODE -ne 0) { throw "Cannot unpack $archive." }
    $folder = if ($env:ADIT_INSTALL_DIR) { $env:ADIT_INSTALL_DIR } else { Join-Path $env:LOCALAPPDATA 'Programs\adit' }
    New-Item -ItemType Directory -Force -Path $folder | Out-Null
    Copy-Item -Force -LiteralPath (Join-Path $work 'adit.exe') -Destination $folder
} finally {
    Remove-Item -Recurse -Force -LiteralPath $work
}
Write-Host "Installed adit @VERSION@ in $folder."
& (Join-Path $folder 'adit.exe') install
if ($LASTEXITCODE -ne 0) { throw 'adit install failed.' }
if (($env:PATH -split ';') -notcontains $folder) { Write-Host "Add $folder to PATH to run it as adit." }
