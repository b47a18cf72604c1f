<mujoco model="arm">
  <!-- A desk arm with four hobby servos, which reaches 0.4 m. -->
  <compiler angle="radian"/>
  <default>
    <joint axis="0 1 0" range="-2 2" armature="0.01" damping="0.3" frictionloss="0.05"/>
    <geom type="capsule" size="0.015" mass="0.12"/>
    <position kp="15" kv="0.3" forcerange="-3 3" ctrlrange="-2 2"/>
  </default>
  <worldbody>
    <body name="turret" pos="0 0 0.04">
      <joint name="waist" axis="0 0 1"/>
      <geom fromto="0 0 0 0 0 0.05"/>
      <body name="upper" pos="0 0 0.05">
        <joint name="shoulder"/>
        <geom fromto="0 0 0 0 0 0.17"/>
        <body name="fore" pos="0 0 0.17">
          <joint name="elbow"/>
          <geom fromto="0 0 0 0.15 0 0"/>
          <body name="hand" pos="0.15 0 0">
            <joint name="wrist"/>
            <geom fromto="0 0 0 0.08 0 0" mass="0.06"/>
            <site name="tip" pos="0.08 0 0"/>
          </body>
        </body>
      </body>
    </body>
  </worldbody>
  <actuator>
    <position joint="waist"/>
    <position joint="shoulder"/>
    <position joint="elbow"/>
    <position joint="wrist"/>
  </actuator>
</mujoco>
