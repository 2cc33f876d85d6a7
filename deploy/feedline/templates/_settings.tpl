{{/* The flags of `feedline serve`, as the keeper's variables. A wrong name or value fails the rendering. */}}
{{- define "feedline.settings" -}}
{{- $size := `[0-9.]+ *([kmgtp]i?)?b?` -}}
{{- $time := `never|[0-9.]+|([0-9.]+ *(ms|msec|milliseconds?|s|secs?|seconds?|m|mins?|minutes?|h|hrs?|hours?|d|days?|w|weeks?) *)+` -}}
{{- $switch := `true|yes|on|1|false|no|off|0` -}}
{{- $address := `.+:[0-9]+` -}}
{{- $forms := dict
  "advertise" $address "cache-dir" `.+` "cache-size" $size "cluster" `etcds?://.+`
  "disable" `((passthrough|resend|no-open|file-mounts|expire-only|direct-writes)[ ,]*)+` "endpoint-ttl" $time
  "external-worker" $switch "flight-listen" $address "insecure" $switch "keep-free" `(100|[0-9]{1,2}([.][0-9]+)?) *%`
  "lease" $time "listen" $address "log-format" `text|json` "max-bandwidth" (print `none|unlimited|` $size `(its?)? *(ps|/s|/sec)?`)
  "memory" $size "patience" $time "peers" `.+` "repair-after" $time "snapshotter" `.+` "store" `.+` "tenant-quota" `.+`
  "tls-ca" `.+` "tls-cert" `.+` "tls-key" `.+` "zone" `.+` -}}
{{- $given := dict -}}
{{- range $typed, $value := .Values.settings -}}
  {{- $name := $typed | trim | lower | replace "_" "-" -}}
  {{- $text := include "feedline.text" $value -}}
  {{- if not (hasKey $forms $name) -}}
    {{- fail (printf "settings.%s is no flag of `feedline serve`. Those are %s" $typed (keys $forms | sortAlpha | join ", ")) -}}
  {{- else if not (regexMatch (printf "(?is)^(%s|)$" (get $forms $name)) (trim $text)) -}}
    {{- fail (printf "settings.%s can't be %q. `feedline serve --help` shows its form" $typed $text) -}}
  {{- end -}}
  {{- $_ := set $given $name (replace "$" "$$" $text) -}}
{{- end -}}
{{- $quotas := list -}}
{{- range $name, $quota := .Values.tenantQuota -}}
  {{- $quotas = append $quotas (printf "%s=%s" $name (include "feedline.text" $quota | nospace)) -}}
{{- end -}}
{{- $own := dict
  "cache-dir" (prepend (.Values.otherCacheDirs | default list) .Values.cacheDir | join ",")
  "listen" (printf "[$(POD_IP)]:%v" .Values.ports.peers)
  "flight-listen" (printf "[$(POD_IP)]:%v" .Values.ports.flight)
  "tls-cert" (print .Values.stateDir "/tls.crt") "tls-key" (print .Values.stateDir "/tls.key") "tls-ca" "/etc/feedline/ca.crt"
  "cluster" (.Values.etcd.url | default (printf "etcds://127.0.0.1:%v" .Values.ports.etcdRelay))
  "snapshotter" (ternary .Values.snapshotter.socket "" .Values.snapshotter.enabled)
  "lease" "60s" "keep-free" (ternary "" "20%" (hasKey $given "cache-size")) "tenant-quota" (join "," $quotas) -}}
{{- range $name, $text := merge $given $own }}
{{- if $text }}
- {name: "FEEDLINE_{{ $name | upper | replace "-" "_" }}", value: {{ toJson $text }}}
{{- end }}
{{- end }}
{{- end }}
