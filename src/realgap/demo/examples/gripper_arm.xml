<mujoco model="gripper arm">
  <!-- A desk arm with five hobby servos and parallel fingers, which reaches 0.45 m. -->
  <compiler angle="radian"/>
  <default>
    <joint axis="0 1 0" range="-2.2 2.2" armature="0.01" damping="0.4" frictionloss="0.05"/>
    <geom type="capsule" size="0.015" mass="0.1" rgba="0.85 0.85 0.8 1"/>
    <position kp="15" kv="0.3" forcerange="-3 3" ctrlrange="-2.2 2.2"/>
    <default class="finger">
      <joint type="slide" range="0 0.035" armature="0.2" damping="25" frictionloss="0.3"/>
      <geom type="box" size="0.03 0.003 0.008" mass="0.015" rgba="0.2 0.2 0.2 1"/>
    </default>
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
          <geom fromto="0 0 0 0.16 0 0"/>
          <body name="cuff" pos="0.16 0 0">
            <joint name="wrist"/>
            <geom fromto="0 0 0 0.02 0 0" mass="0.04"/>
            <body name="hand" pos="0.03 0 0">
              <joint name="roll" axis="1 0 0"/>
              <geom type="box" size="0.012 0.042 0.012" pos="0.012 0 0" mass="0.06"/>
              <body name="left" pos="0.024 0 0" childclass="finger">
                <joint name="fingers" axis="0 1 0"/>
                <geom pos="0.03 0.003 0"/>
              </body>
              <body name="right" pos="0.024 0 0" childclass="finger">
                <joint name="follower" axis="0 -1 0"/>
                <geom pos="0.03 -0.003 0"/>
              </body>
            </body>
          </body>
        </body>
      </body>
    </body>
  </worldbody>
  <equality>
    <joint joint1="follower" joint2="fingers" solref="0.01 1" solimp="0.99 0.999 0.001"/>
  </equality>
  <actuator>
    <position joint="waist"/>
    <position joint="shoulder"/>
    <position joint="elbow"/>
    <position joint="wrist"/>
    <position joint="roll"/>
    <position joint="fingers" kp="3000" kv="0" forcerange="-40 40" ctrlrange="0 0.035"/>
  </actuator>
</mujoco>
