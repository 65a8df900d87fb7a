# Runs $__command, and writes the folder and the variables to the file $__report. Both come in
# base 64, so that no quote in them can end a string.
$__report, $__command = $__report, $__command | ForEach-Object {
    [Text.Encoding]::UTF8.GetString([Convert]::FromBase64String($_))
}
$ProgressPreference = 'SilentlyContinue'
$OutputEncoding = [Console]::OutputEncoding = New-Object Text.UTF8Encoding $false
$global:LASTEXITCODE = 0
$__ok = $true
try {
    . ([ScriptBlock]::Create("$__command`n`$__ok = `$?")) | Out-Default
} catch {
    $__ok = $false
    [Console]::Error.WriteLine($_)
} finally {
    if ($__report) {
        $__variables = Get-ChildItem env: | ForEach-Object { "$($_.Name)=$($_.Value)`0" }
        [IO.File]::WriteAllText($__report, "$($PWD.ProviderPath)`0$(-join $__variables)")
    }
}
if ($__ok) { exit 0 } elseif ($LASTEXITCODE) { exit $LASTEXITCODE } else { exit 1 }
