#!/bin/sh
# Fetches Cassandra from Maven Central, once for the machine, and links it where the driver looks.
set -eu
case $CASSANDRA_VERSION in
  '' | *[!0-9.]*) echo "\"$CASSANDRA_VERSION\" is not a version such as 5.0.9" >&2 && exit 1 ;;
esac
# Not in Muster's own cache, from which whatever is 30 days old gets deleted.
cache=$HOME/.cache/muster-cassandra
jars=$cache/cassandra-$CASSANDRA_VERSION
mkdir -p "$cache"

# Members boot together: one fetches, and the others wait for it.
exec 9>"$jars.lock"
flock 9
if [ ! -d "$jars" ]; then
  command -v mvn >/dev/null || { echo 'Maven is missing: apt-get install maven openjdk-17-jre-headless' >&2 && exit 1; }
  rm -rf "$jars.part"
  mkdir "$jars.part"
  cat >"$jars.part/pom.xml" <<POM
<project>
  <modelVersion>4.0.0</modelVersion>
  <groupId>example</groupId>
  <artifactId>cassandra</artifactId>
  <version>1</version>
  <dependencies>
    <dependency>
      <groupId>org.apache.cassandra</groupId>
      <artifactId>cassandra-all</artifactId>
      <version>$CASSANDRA_VERSION</version>
    </dependency>
  </dependencies>
</project>
POM
  mvn --batch-mode --quiet --strict-checksums --file "$jars.part/pom.xml" \
    org.apache.maven.plugins:maven-dependency-plugin:3.6.1:copy-dependencies -DincludeScope=runtime -DoutputDirectory=lib
  mv "$jars.part" "$jars"
fi
ln -sfn "$jars" cassandra
